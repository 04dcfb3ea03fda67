/* The calls about runs, but for StartRun: a client's AwaitRun, and an admin's ListRuns, StopRun and
 * DeleteRun. */
#include <stdlib.h>
#include <string.h>

#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/task.h"
#include "server/run/table/table.h"

/* ---- AwaitRun */

typedef struct {
    fa_exchange exchange;
    bool asked;
    fa_digest_text after;
} await_call;

/* The first run has no id until it has a model. */
static bool find_next(const await_call *self, fa_run_entry *served)
{
    const fa_run_slot *slot = self->exchange.slot;
    const fa_state *state = &slot->state;
    if (slot->is_broken || !fa_run_table_find_served(self->exchange.service->run_table, served) ||
        (!slot->run && !state->is_id_promised)) {
        return false;
    }
    served->id = fa_is_first_run(served->name) ? state->run_id : served->id;
    return !fa_slot_summarize(slot).finished && strcmp(served->id.text, self->after.text) != 0;
}

static void send_next(fa_exchange *exchange, fa_run_entry *served)
{
    const fa_run_slot *slot = exchange->slot;
    Fedagg__V1__Task terms = FEDAGG__V1__TASK__INIT;
    terms.run_id = served->id.text;
    terms.rounds = fa_slot_summarize(slot).rounds;
    Fedagg__V1__NextRun next = FEDAGG__V1__NEXT_RUN__INIT;
    next.name = served->name;
    next.has_model = slot->run != NULL;
    next.terms = &terms;
    Fedagg__V1__NextRunResponse response = FEDAGG__V1__NEXT_RUN_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__NEXT_RUN_RESPONSE__ANSWER_RUN;
    response.run = &next;
    fa_error err;
    bool sent = fa_send_configured(slot, exchange->call, &response.base, &terms, NULL, &err);
    fa_exchange_finish(exchange, sent ? NULL : &err);
}

static void advance_await(fa_exchange *exchange)
{
    const await_call *self = (await_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || !self->asked) {
        return;
    }
    fa_run_entry served;
    if (find_next(self, &served)) {
        send_next(exchange, &served);
    } else if (fa_exchange_idle(exchange)) {
        Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
        Fedagg__V1__NextRunResponse response = FEDAGG__V1__NEXT_RUN_RESPONSE__INIT;
        response.answer_case = FEDAGG__V1__NEXT_RUN_RESPONSE__ANSWER_HEARTBEAT;
        response.heartbeat = &heartbeat;
        fa_call_send(exchange->call, &response.base);
    }
}

static void on_await_request(void *context, const ProtobufCMessage *message)
{
    await_call *self = context;
    snprintf(self->after.text, sizeof self->after.text, "%s",
             ((const Fedagg__V1__NextRunRequest *)message)->after_run_id);
    self->asked = true;
    fa_exchange_resume(self);
}

static void *open_await(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "AwaitRun", .size = sizeof(await_call), .advance = advance_await, .stands_by = true};
    return fa_exchange_open(&type, service, call, "Await", err);
}

static const fa_call_handler await_handler = {.on_message = on_await_request, .on_close = fa_exchange_closed};

const fa_route fa_route_await_run = {&fa_method_await_run, &await_handler, open_await};

/* ---- ListRuns */

static Fedagg__V1__RunSummary summarize(fa_run_entry *listing)
{
    Fedagg__V1__RunSummary summary = FEDAGG__V1__RUN_SUMMARY__INIT;
    summary.name = listing->name;
    summary.run_id = listing->id.text;
    summary.state = listing->is_stopped ? "stopped" : "finished";
    summary.has_model = listing->has_model;
    summary.version = listing->version;
    return summary;
}

static void update_served(fa_run_slot *slot, Fedagg__V1__RunSummary *summary, bool is_stopped)
{
    summary->served = true;
    if (slot->is_broken) {
        summary->state = "failed";
        summary->failure = slot->breakage.message;
        return;
    }
    summary->has_model = slot->run != NULL;
    fa_run_summary progress = fa_slot_summarize(slot);
    summary->run_id = summary->has_model ? slot->state.run_id.text : summary->run_id;
    summary->version = progress.version;
    if (!is_stopped && (!progress.finished || progress.evaluating)) {
        summary->state = summary->has_model ? "running" : "empty";
    }
}

static bool send_list(const fa_exchange *exchange, const fa_catalog *catalog, fa_error *err)
{
    Fedagg__V1__RunSummary *summaries = calloc(catalog->count + 1, sizeof *summaries);
    Fedagg__V1__RunSummary *rows[FA_MAX_RUNS];
    if (!summaries) {
        return fa_fail_memory(err);
    }
    Fedagg__V1__RunList list = FEDAGG__V1__RUN_LIST__INIT;
    list.runs = rows;
    for (size_t i = 0; i < catalog->count; i++) {
        summaries[i] = summarize(&catalog->runs[i]);
        if (&catalog->runs[i] == fa_catalog_served(catalog)) {
            update_served(exchange->slot, &summaries[i], catalog->runs[i].is_stopped);
        }
        rows[list.n_runs] = &summaries[i];
        list.n_runs += *summaries[i].run_id || summaries[i].failure[0]; /* a first run may not have begun */
    }
    fa_call_send(exchange->call, &list.base);
    free(summaries);
    return true;
}

static void on_list_request(void *context, const ProtobufCMessage *message)
{
    (void)message;
    fa_exchange *exchange = context;
    fa_exchange_enter(exchange);
    fa_catalog catalog;
    fa_error err;
    bool ok = fa_run_table_list(exchange->service->run_table, &catalog, &err) &&
              send_list(exchange, &catalog, &err);
    fa_catalog_clear(&catalog);
    fa_exchange_finish(exchange, ok ? NULL : &err);
    fa_exchange_leave(exchange);
}

static void advance_list(fa_exchange *exchange)
{
    fa_exchange_stop_if_asked(exchange);
}

static void *open_list(void *context, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "ListRuns", .size = sizeof(fa_exchange), .advance = advance_list};
    fa_service *service = context;
    return fa_exchange_open(&type, service, call, "Send", err);
}

static const fa_call_handler list_handler = {.on_message = on_list_request, .on_close = fa_exchange_closed};

const fa_route fa_route_list_runs = {&fa_method_list_runs, &list_handler, open_list};

/* ---- StopRun and DeleteRun */

typedef struct {
    fa_exchange exchange;
    fa_table_command command; /* it has a job once it has been handed over */
} order_call;

static void advance_order(fa_exchange *exchange)
{
    order_call *self = (order_call *)exchange;
    if (!self->command.job || exchange->away) {
        return;
    }
    Fedagg__V1__RunSummary summary = summarize(&self->command.run);
    Fedagg__V1__RunResponse response = FEDAGG__V1__RUN_RESPONSE__INIT;
    response.run = &summary;
    response.repeated = self->command.repeated;
    if (exchange->job.ok) {
        fa_call_send(exchange->call, &response.base);
    }
    fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
}

static void on_order(void *context, const ProtobufCMessage *message)
{
    order_call *self = context;
    fa_exchange *exchange = &self->exchange;
    const char *name = ((const Fedagg__V1__RunRequest *)message)->name;
    fa_exchange_enter(exchange);
    fa_error err;
    if ((!*name && self->command.verb == FA_STOP_RUN) || fa_check_run_name(name, &err)) {
        snprintf(self->command.run.name, sizeof self->command.run.name, "%s", name);
        self->command.job = &exchange->job;
        exchange->away = true;
        fa_run_table_submit(exchange->service->run_table, &self->command);
    } else {
        fa_exchange_finish(exchange, &err);
    }
    fa_exchange_leave(exchange);
}

static void *open_order(const fa_exchange_type *type, fa_table_verb verb, fa_service *service, fa_call *call,
                        fa_error *err)
{
    order_call *self = fa_exchange_open(type, service, call, "Commit", err);
    if (self) {
        self->command = fa_service_command(service, call, verb);
    }
    return self;
}

static void *open_stop(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "StopRun", .size = sizeof(order_call), .advance = advance_order, .spans_runs = true};
    return open_order(&type, FA_STOP_RUN, service, call, err);
}

static void *open_delete(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "DeleteRun", .size = sizeof(order_call), .advance = advance_order, .spans_runs = true};
    return open_order(&type, FA_DELETE_RUN, service, call, err);
}

static const fa_call_handler order_handler = {.on_message = on_order, .on_close = fa_exchange_closed};

const fa_route fa_route_stop_run = {&fa_method_stop_run, &order_handler, open_stop};
const fa_route fa_route_delete_run = {&fa_method_delete_run, &order_handler, open_delete};
