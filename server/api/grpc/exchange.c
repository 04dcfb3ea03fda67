#include "server/api/grpc/exchange.h"

#include <stdlib.h>

#include "server/api/grpc/topology.h"

static void destroy(fa_exchange *exchange)
{
    fa_service *service = exchange->service;
    fa_run_slot *slot = exchange->slot;
    fa_watch_move(&exchange->watch, NULL);
    fa_watch_move(&exchange->eviction, NULL);
    if (exchange->type->destroy) {
        exchange->type->destroy(exchange);
    }
    fa_request_free(fa_exchange_take_request(exchange));
    event_free(exchange->watch.event);
    event_free(exchange->job.done);
    service->standing_by -= exchange->type->stands_by;
    free(exchange);
    if (slot) {
        fa_slot_release(slot);
    }
    service->last_active = fa_now();
    service->exchanges--;
}

void fa_exchange_enter(fa_exchange *exchange)
{
    fa_turn_begin(exchange->request, 0);
}

static void advance(fa_exchange *exchange)
{
    if (!exchange->over) {
        exchange->type->advance(exchange);
    }
    fa_exchange_charge(exchange);
}

void fa_exchange_leave(fa_exchange *exchange)
{
    advance(exchange);
    fa_turn_end();
    if (exchange->over && !exchange->away && exchange->type->wind_down) {
        exchange->type->wind_down(exchange);
    }
    if (!exchange->call && !exchange->away) {
        destroy(exchange);
    }
}

void fa_exchange_resume(void *context)
{
    fa_exchange_enter(context);
    fa_exchange_leave(context);
}

static void on_wake(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    fa_exchange *exchange = context;
    exchange->woken = true;
    if (exchange->slot && exchange->slot->is_evicting && exchange->call) {
        exchange->over = true;
        fa_call_cancel(exchange->call);
    }
    fa_exchange_resume(exchange);
}

static void on_return(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    fa_exchange *exchange = context;
    exchange->away = false;
    fa_exchange_enter(exchange);
    if (exchange->type->returned) {
        exchange->type->returned(exchange);
    }
    fa_exchange_leave(exchange);
}

void *fa_exchange_open(const fa_exchange_type *type, fa_service *service, fa_call *call, const char *phase,
                       fa_error *err)
{
    fa_exchange *exchange = calloc(1, type->size);
    struct event *wake = exchange ? evtimer_new(fa_call_loop(call), on_wake, exchange) : NULL;
    struct event *done = wake ? evtimer_new(fa_call_loop(call), on_return, exchange) : NULL;
    fa_run_slot *slot =
        done && !type->spans_runs ? fa_service_acquire(service, (fa_run_query){0}, err) : NULL;
    if (!(done || fa_fail_memory(err)) || !(type->spans_runs || slot)) {
        if (done) {
            event_free(done);
        }
        if (wake) {
            event_free(wake);
        }
        free(exchange);
        if (service->topology->retires_connections) {
            fa_call_retire_connection(call);
        }
        return NULL;
    }
    exchange->type = type;
    exchange->service = service;
    exchange->slot = slot;
    exchange->call = call;
    exchange->watch.event = exchange->eviction.event = wake;
    exchange->job = (fa_job){.context = exchange, .done = done, .ok = true, .err = &exchange->job_error};
    exchange->request = fa_request_begin(service->host->meter, type->name);
    service->exchanges++;
    service->standing_by += type->stands_by;
    fa_exchange_phase(exchange, phase);
    fa_watch_move(&exchange->watch, slot ? &slot->moved : NULL);
    fa_watch_move(&exchange->eviction, &service->host->interrupted);
    if (slot && slot->is_evicting) {
        event_active(wake, 0, 0);
    }
    return exchange;
}

void fa_exchange_closed(void *context, const fa_error *outcome)
{
    fa_exchange *exchange = context;
    fa_exchange_enter(exchange);
    fa_exchange_charge(exchange);
    if (outcome && outcome->code != FA_OK && exchange->outcome == FA_OK) {
        exchange->outcome = outcome->code;
    }
    exchange->over = true;
    exchange->call = NULL;
    fa_exchange_leave(exchange);
}

bool fa_exchange_name(const fa_exchange *exchange, const char *claimed, fa_name *name, fa_error *err)
{
    return fa_access_acting_name(&exchange->service->access, exchange->call, claimed, name, err);
}

void fa_exchange_phase(fa_exchange *exchange, const char *name)
{
    exchange->phase = fa_span_next(exchange->request, exchange->phase, name);
}

static void charge_up_to(fa_bytes_kind kind, uint64_t total, uint64_t *charged)
{
    if (total > *charged) {
        fa_charge_bytes(kind, total - *charged);
        *charged = total;
    }
}

void fa_exchange_charge(fa_exchange *exchange)
{
    if (exchange->call) {
        charge_up_to(FA_BYTES_IN, fa_call_bytes_in(exchange->call), &exchange->charged_in);
        charge_up_to(FA_BYTES_OUT, fa_call_bytes_out(exchange->call), &exchange->charged_out);
    }
}

void fa_exchange_wait(fa_exchange *exchange, fa_signal *signal, uint64_t timeout)
{
    if (timeout > 0) {
        struct timeval delay = fa_timeval(timeout);
        evtimer_add(exchange->watch.event, &delay);
    }
    if (fa_watch_move(&exchange->watch, signal)) {
        event_active(exchange->watch.event, 0, 0);
    }
}

bool fa_exchange_idle(fa_exchange *exchange)
{
    uint64_t now = fa_now();
    bool due = now >= exchange->heartbeat_at;
    if (due) {
        exchange->heartbeat_at = now + FA_HEARTBEAT_INTERVAL;
    }
    fa_exchange_wait(exchange, &exchange->slot->moved, exchange->heartbeat_at - now + FA_MILLISECOND);
    return due;
}

void fa_exchange_dispatch(fa_exchange *exchange, bool (*run)(void *context, fa_error *err))
{
    exchange->away = true;
    exchange->job.run = run;
    fa_workers_submit(exchange->service->host->workers, &exchange->job);
}

void fa_exchange_finish(fa_exchange *exchange, const fa_error *outcome)
{
    exchange->over = true;
    if (outcome) {
        exchange->outcome = outcome->code;
    }
    if (!exchange->call) {
        return;
    }
    /* A balancer that passes whole connections on can then choose another replica. */
    if (exchange->service->topology->retires_connections && exchange->outcome == FA_UNAVAILABLE) {
        fa_call_retire_connection(exchange->call);
    }
    fa_call_finish(exchange->call, outcome);
}

bool fa_exchange_stop_if_asked(fa_exchange *exchange)
{
    bool stopping = exchange->service->host->stopping;
    if (stopping) {
        fa_exchange_finish(exchange, &(fa_error){FA_UNAVAILABLE, "the server is stopping"});
    }
    bool changing = !stopping && exchange->slot && exchange->slot->phase != FA_SLOT_OPEN;
    if (changing) {
        fa_exchange_finish(exchange, &(fa_error){FA_UNAVAILABLE, FA_RUN_IS_CHANGING});
    }
    return stopping || changing;
}

fa_request *fa_exchange_take_request(fa_exchange *exchange)
{
    fa_request *request = exchange->request;
    exchange->request = NULL;
    fa_request_end(request, fa_code_name(exchange->outcome));
    return request;
}
