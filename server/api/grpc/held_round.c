/* An admin's calls under --hold. AwaitTurn: heartbeats, until a round is held or the run is over. Release:
 * goes to the cohort worker, and is answered once it is on disk. */
#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/task.h"

static bool check_holding(const fa_exchange *exchange, fa_error *err)
{
    return exchange->slot->config->hold ||
           fa_fail(err, FA_UNSUPPORTED, "this daemon opens its rounds by itself; start it with --hold");
}

/* ---- AwaitTurn */

typedef struct {
    fa_exchange exchange;
    bool asked;
} turn_call;

static void advance_turn(fa_exchange *exchange)
{
    if (fa_exchange_stop_if_asked(exchange) || !((turn_call *)exchange)->asked) {
        return;
    }
    const fa_run_slot *slot = exchange->slot;
    fa_run_summary progress = fa_slot_summarize(slot);
    Fedagg__V1__TurnResponse response = FEDAGG__V1__TURN_RESPONSE__INIT;
    if (progress.held) {
        Fedagg__V1__Task task = fa_slot_task(slot, progress.open_round);
        response.answer_case = FEDAGG__V1__TURN_RESPONSE__ANSWER_HELD;
        response.held = &task;
        fa_error err;
        bool sent = fa_send_configured(slot, exchange->call, &response.base, &task, NULL, &err);
        fa_exchange_finish(exchange, sent ? NULL : &err);
    } else if (progress.finished) {
        Fedagg__V1__Finished finished = fa_slot_finished(slot, progress.version);
        response.answer_case = FEDAGG__V1__TURN_RESPONSE__ANSWER_FINISHED;
        response.finished = &finished;
        fa_call_send(exchange->call, &response.base);
        fa_exchange_finish(exchange, NULL);
    } else if (fa_exchange_idle(exchange)) {
        Fedagg__V1__Heartbeat heartbeat = fa_slot_heartbeat(slot);
        response.answer_case = FEDAGG__V1__TURN_RESPONSE__ANSWER_HEARTBEAT;
        response.heartbeat = &heartbeat;
        fa_call_send(exchange->call, &response.base);
    }
}

static void on_turn_request(void *context, const ProtobufCMessage *message)
{
    turn_call *self = context;
    const Fedagg__V1__TurnRequest *request = (const Fedagg__V1__TurnRequest *)message;
    fa_exchange_enter(&self->exchange);
    fa_error err;
    self->asked = check_holding(&self->exchange, &err) &&
                  (fa_slot_find_run(self->exchange.slot, request->run_id, &err) || err.code == FA_NO_MODEL);
    if (!self->asked) {
        fa_exchange_finish(&self->exchange, &err);
    }
    fa_exchange_leave(&self->exchange);
}

static void *open_turn(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "AwaitTurn", .size = sizeof(turn_call), .advance = advance_turn};
    return fa_exchange_open(&type, service, call, "Await", err);
}

static const fa_call_handler turn_handler = {.on_message = on_turn_request, .on_close = fa_exchange_closed};

const fa_route fa_route_turn = {&fa_method_turn, &turn_handler, open_turn};

/* ---- Release */

typedef struct {
    fa_exchange exchange;
    fa_release_command command; /* it has a job once it has been handed over */
} release_call;

static void advance_release(fa_exchange *exchange)
{
    release_call *self = (release_call *)exchange;
    if (!self->command.job || exchange->away) {
        return;
    }
    Fedagg__V1__ReleaseResponse response = FEDAGG__V1__RELEASE_RESPONSE__INIT;
    response.repeated = self->command.repeated;
    if (exchange->job.ok) {
        fa_call_send(exchange->call, &response.base);
    }
    fa_exchange_finish(exchange, exchange->job.ok ? NULL : &exchange->job_error);
}

static void on_release_request(void *context, const ProtobufCMessage *message)
{
    release_call *self = context;
    const Fedagg__V1__ReleaseRequest *request = (const Fedagg__V1__ReleaseRequest *)message;
    fa_exchange *exchange = &self->exchange;
    fa_exchange_enter(exchange);
    fa_error err;
    fa_run *run =
        check_holding(exchange, &err) ? fa_slot_find_run(exchange->slot, request->run_id, &err) : NULL;
    if (run && fa_release_read(&self->command.release, request, &err)) {
        self->command.job = &exchange->job;
        exchange->away = true;
        fa_run_release(run, &self->command);
    } else {
        fa_exchange_finish(exchange, &err);
    }
    fa_exchange_leave(exchange);
}

static void destroy_release(fa_exchange *exchange)
{
    fa_release_clear(&((release_call *)exchange)->command.release);
}

static void *open_release(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "Release",
                                          .size = sizeof(release_call),
                                          .advance = advance_release,
                                          .destroy = destroy_release};
    return fa_exchange_open(&type, service, call, "Commit", err);
}

static const fa_call_handler release_handler = {.on_message = on_release_request,
                                                .on_close = fa_exchange_closed};

const fa_route fa_route_release = {&fa_method_release, &release_handler, open_release};
