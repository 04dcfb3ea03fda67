#include "server/api/grpc/exchange.h"

#include <stdlib.h>

#include "rpc/event.h"
#include "server/api/grpc/task.h"
#include "server/api/topology.h"

static void destroy(fa_exchange *exchange)
{
    fa_service *service = exchange->service;
    fa_run_slot *slot = exchange->slot;
    fa_watch_move(&exchange->watch, NULL);
    fa_watch_move(&exchange->interruption, NULL);
    if (exchange->type->destroy) {
        exchange->type->destroy(exchange);
    }
    fa_request_free(fa_exchange_take_request(exchange));
    event_free(exchange->watch.event);
    event_free(exchange->job.done);
    service->awaiting_next_run -= exchange->type->awaits_next_run;
    service->further_exchanges -= exchange->is_further;
    free(exchange);
    fa_slot_release(slot);
    service->last_active = fa_now();
    service->exchanges--;
}

/* Every callback does its work between `enter` and `leave`. The exchange may be gone after `leave`. */
static void enter(fa_exchange *exchange)
{
    fa_turn_begin(exchange->request, 0);
}

static void advance(fa_exchange *exchange)
{
    if (!exchange->over && !exchange->asked) {
        fa_exchange_stop_if_asked(exchange);
    } else if (!exchange->over && exchange->type->advance) {
        exchange->type->advance(exchange);
    }
    fa_exchange_charge(exchange);
}

static void leave(fa_exchange *exchange)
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

static void on_wake(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    fa_exchange *exchange = context;
    exchange->woken = true;
    if (exchange->slot && exchange->slot->is_evicting && exchange->call) {
        exchange->over = true;
        fa_call_cancel(exchange->call);
    }
    enter(exchange);
    leave(exchange);
}

static void on_return(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    fa_exchange *exchange = context;
    exchange->away = false;
    enter(exchange);
    if (exchange->type->returned) {
        exchange->type->returned(exchange);
    }
    leave(exchange);
}

enum {
    FOR_WAITING = 2,
    FOR_OTHERS = 3,
    FOR_UPLOADS = 4
};

static size_t shared_places(const fa_service *service, size_t quarters)
{
    return service->max_calls / 2 * quarters / 4;
}

/* Half of the places are for each connection's first call, so one peer cannot lock the others out. Further
 * calls share the other half. Uploads get the last of those places, so that calls that wait for a round
 * cannot keep it from closing. */
static bool has_room(const fa_service *service, const fa_exchange_type *type, bool is_further)
{
    size_t quarters = type->read_bulk ? FOR_UPLOADS : type->only_waits ? FOR_WAITING : FOR_OTHERS;
    return service->max_calls == 0 ||
           (service->exchanges < service->max_calls &&
            (!is_further || service->further_exchanges < shared_places(service, quarters)));
}

static bool fail_busy(fa_error *err)
{
    return fa_fail(err, FA_BUSY,
                   "the server has as many open calls as its --memory-limit allows; try again shortly");
}

bool fa_exchange_may_wait(const fa_exchange *exchange, fa_error *err)
{
    const fa_service *service = exchange->service;
    return service->max_calls == 0 || !exchange->is_further ||
           service->further_exchanges <= shared_places(service, FOR_WAITING) || fail_busy(err);
}

void *fa_exchange_open(void *service, fa_call *call, fa_error *err)
{
    const fa_exchange_type *type = fa_call_route(call)->details;
    bool is_further = fa_call_shares_connection(call);
    if (!has_room(service, type, is_further)) {
        fail_busy(err);
        return NULL;
    }
    fa_exchange *exchange = calloc(1, type->size);
    struct event *wake = exchange ? evtimer_new(fa_call_loop(call), on_wake, exchange) : NULL;
    struct event *done = wake ? evtimer_new(fa_call_loop(call), on_return, exchange) : NULL;
    if (!done) {
        fa_event_free(wake);
        free(exchange);
        fa_fail_memory(err);
        return NULL;
    }
    exchange->type = type;
    exchange->service = service;
    exchange->call = call;
    exchange->watch.event = exchange->interruption.event = wake;
    exchange->job = (fa_job){.context = exchange, .done = done, .ok = true, .err = &exchange->job_error};
    exchange->request = fa_request_begin(exchange->service->host->meter, type->name);
    exchange->is_further = is_further;
    exchange->service->exchanges++;
    exchange->service->further_exchanges += is_further;
    exchange->service->awaiting_next_run += type->awaits_next_run;
    fa_exchange_phase(exchange, type->first_phase);
    fa_watch_move(&exchange->interruption, &exchange->service->host->interrupted);
    if (type->read_bulk) {
        fa_call_allow(call, 1); /* so that a chunk out of place is seen, and refused */
    }
    return exchange;
}

/* ---- The transport's callbacks */

static void leave_after_input(fa_exchange *exchange, bool ok, const fa_error *err)
{
    exchange->asked = true;
    if (!ok) {
        (exchange->type->refuse ? exchange->type->refuse : fa_exchange_finish)(exchange, err);
    }
    leave(exchange);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    fa_exchange *exchange = context;
    fa_error err;
    enter(exchange);
    leave_after_input(exchange, exchange->type->read(exchange, message, &err), &err);
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    fa_exchange *exchange = context;
    fa_error err;
    enter(exchange);
    leave_after_input(exchange, exchange->type->read_bulk(exchange, data, size, &err), &err);
}

static void on_end(void *context)
{
    fa_exchange *exchange = context;
    if (exchange->type->read_end) {
        fa_error err;
        enter(exchange);
        leave_after_input(exchange, exchange->type->read_end(exchange, &err), &err);
    }
}

static void on_writable(void *context)
{
    fa_exchange *exchange = context;
    if (exchange->type->streams) {
        enter(exchange);
        exchange->writable = true;
        leave(exchange);
    }
}

static void on_close(void *context, const fa_error *outcome)
{
    fa_exchange *exchange = context;
    enter(exchange);
    fa_exchange_charge(exchange);
    if (outcome && outcome->code != FA_OK && exchange->outcome == FA_OK) {
        exchange->outcome = outcome->code;
    }
    exchange->over = true;
    exchange->call = NULL;
    leave(exchange);
}

const fa_call_handler fa_exchange_handler = {on_message, on_bulk, on_end, on_writable, on_close};

/* ---- For the calls */

bool fa_exchange_acquire(fa_exchange *exchange, const char *run_id, fa_error *err)
{
    if (exchange->slot) {
        return true;
    }
    exchange->slot = fa_service_acquire(exchange->service, (fa_run_query){.id = run_id}, err);
    if (!exchange->slot && err->code == FA_WRONG_RUN) {
        exchange->slot = fa_service_acquire(exchange->service, (fa_run_query){0}, err);
    }
    if (exchange->slot) {
        fa_watch_move(&exchange->watch, &exchange->slot->moved);
    }
    return exchange->slot != NULL;
}

fa_run *fa_exchange_run(fa_exchange *exchange, const char *run_id, fa_error *err)
{
    return fa_exchange_acquire(exchange, run_id, err) ? fa_slot_find_run(exchange->slot, run_id, err) : NULL;
}

bool fa_exchange_expect_run(fa_exchange *exchange, const char *run_id, fa_error *err)
{
    return fa_exchange_run(exchange, run_id, err) || err->code == FA_NO_MODEL;
}

bool fa_exchange_name(const fa_exchange *exchange, const char *given, fa_name *name, fa_error *err)
{
    return fa_access_acting_name(&exchange->service->access, exchange->call, given, name, err);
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
        fa_event_add_after(exchange->watch.event, timeout);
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

void fa_exchange_send_heartbeats(fa_exchange *exchange, unsigned field)
{
    if (fa_exchange_idle(exchange)) {
        Fedagg__V1__Heartbeat heartbeat = fa_heartbeat_of(exchange->slot);
        fa_call_send_part(exchange->call, field, &heartbeat.base);
    }
}

fa_job *fa_exchange_hand_over(fa_exchange *exchange)
{
    exchange->away = true;
    return &exchange->job;
}

void fa_exchange_dispatch(fa_exchange *exchange, bool (*run)(void *context, fa_error *err))
{
    exchange->job.run = run;
    fa_disk_workers_submit(exchange->service->host->workers, fa_exchange_hand_over(exchange));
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

void fa_exchange_reply(fa_exchange *exchange, const ProtobufCMessage *response)
{
    if (exchange->over) {
        return;
    }
    if (exchange->job.ok) {
        fa_call_send(exchange->call, response);
    }
    fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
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
