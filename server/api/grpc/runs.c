/* A client's AwaitRun, and an admin's ListRuns, StopRun and DeleteRun. StartRun has its own file. */
#include <stdlib.h>
#include <string.h>

#include "server/api/grpc/exchange.h"
#include "server/api/grpc/task.h"

/* ---- AwaitRun */

typedef struct {
    fa_exchange exchange;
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
    fa_error err;
    bool sent = fa_send_configured(slot, exchange->call, FEDAGG__V1__NEXT_RUN_RESPONSE__ANSWER_RUN,
                                   &next.base, &terms, NULL, &err);
    fa_exchange_finish(exchange, sent ? NULL : &err);
}

static void advance_await(fa_exchange *exchange)
{
    const await_call *self = (await_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    fa_run_entry served;
    if (find_next(self, &served)) {
        send_next(exchange, &served);
    } else if (fa_exchange_idle(exchange)) {
        Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
        fa_call_send_part(exchange->call, FEDAGG__V1__NEXT_RUN_RESPONSE__ANSWER_HEARTBEAT, &heartbeat.base);
    }
}

static bool read_await(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    await_call *self = (await_call *)exchange;
    const Fedagg__V1__NextRunRequest *request = (const Fedagg__V1__NextRunRequest *)message;
    snprintf(self->after.text, sizeof self->after.text, "%s", request->after_run_id);
    return fa_exchange_acquire(exchange, "", err);
}

static const fa_exchange_type await_type = {.name = "AwaitRun",
                                            .first_phase = "Await",
                                            .size = sizeof(await_call),
                                            .read = read_await,
                                            .advance = advance_await,
                                            .awaits_next_run = true};
const fa_route fa_route_await_run = FA_EXCHANGE_ROUTE(fa_method_await_run, await_type);

/* ---- ListRuns */

static Fedagg__V1__RunSummary summarize(fa_run_entry *entry)
{
    Fedagg__V1__RunSummary summary = FEDAGG__V1__RUN_SUMMARY__INIT;
    summary.name = entry->name;
    summary.run_id = entry->id.text;
    summary.state = entry->is_stopped ? "stopped" : "finished";
    summary.has_model = entry->has_model;
    summary.version = entry->version;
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

static bool send_list(fa_exchange *exchange, const fa_catalog *catalog, fa_error *err)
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
    fa_exchange_reply(exchange, &list.base);
    free(summaries);
    return true;
}

static bool read_list(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    (void)message;
    fa_catalog catalog = {0};
    bool ok = fa_exchange_acquire(exchange, "", err) &&
              fa_run_table_list(exchange->service->run_table, &catalog, err) &&
              send_list(exchange, &catalog, err);
    fa_catalog_clear(&catalog);
    return ok;
}

static const fa_exchange_type list_type = {
    .name = "ListRuns", .first_phase = "Send", .size = sizeof(fa_exchange), .read = read_list};
const fa_route fa_route_list_runs = FA_EXCHANGE_ROUTE(fa_method_list_runs, list_type);

/* ---- StopRun and DeleteRun */

typedef struct {
    fa_exchange exchange;
    fa_table_command command;
} command_call;

static void answer_command(fa_exchange *exchange)
{
    command_call *self = (command_call *)exchange;
    Fedagg__V1__RunResponse response = FEDAGG__V1__RUN_RESPONSE__INIT;
    Fedagg__V1__RunSummary summary = summarize(&self->command.run);
    response.run = &summary;
    response.repeated = self->command.repeated;
    fa_exchange_reply(exchange, &response.base);
}

static bool submit(fa_exchange *exchange, fa_table_verb verb, const char *name, fa_error *err)
{
    if ((*name || verb != FA_STOP_RUN) && !fa_check_run_name(name, err)) {
        return false;
    }
    fa_table_command *command = &((command_call *)exchange)->command;
    *command = fa_service_command(exchange->service, exchange->call, verb);
    snprintf(command->run.name, sizeof command->run.name, "%s", name);
    command->job = fa_exchange_hand_over(exchange);
    fa_run_table_submit(exchange->service->run_table, command);
    return true;
}

static bool read_stop(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    return submit(exchange, FA_STOP_RUN, ((const Fedagg__V1__RunRequest *)message)->name, err);
}

static const fa_exchange_type stop_type = {.name = "StopRun",
                                           .first_phase = "Commit",
                                           .size = sizeof(command_call),
                                           .read = read_stop,
                                           .returned = answer_command};
const fa_route fa_route_stop_run = FA_EXCHANGE_ROUTE(fa_method_stop_run, stop_type);

static bool read_delete(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    return submit(exchange, FA_DELETE_RUN, ((const Fedagg__V1__RunRequest *)message)->name, err);
}

static const fa_exchange_type delete_type = {.name = "DeleteRun",
                                             .first_phase = "Commit",
                                             .size = sizeof(command_call),
                                             .read = read_delete,
                                             .returned = answer_command};
const fa_route fa_route_delete_run = FA_EXCHANGE_ROUTE(fa_method_delete_run, delete_type);
