/* AwaitClose: heartbeats, until a round awaits an admin's ruling or the run has finished. */
#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"
#include "server/run/external_request.h"

typedef struct {
    fa_exchange exchange;
    bool asked, until_held;
} await_call;

static void send_heartbeat(const fa_exchange *exchange)
{
    Fedagg__V1__Heartbeat heartbeat = fa_slot_heartbeat(exchange->slot);
    Fedagg__V1__CloseResponse response = FEDAGG__V1__CLOSE_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__CLOSE_RESPONSE__ANSWER_HEARTBEAT;
    response.heartbeat = &heartbeat;
    fa_call_send(exchange->call, &response.base);
}

/* Returns whether there was an answer to send. */
static bool answer(const await_call *self, fa_run *run)
{
    const fa_exchange *exchange = &self->exchange;
    Fedagg__V1__CloseResponse response = FEDAGG__V1__CLOSE_RESPONSE__INIT;
    Fedagg__V1__ClosedRound closed = FEDAGG__V1__CLOSED_ROUND__INIT;
    Fedagg__V1__Finished finished = FEDAGG__V1__FINISHED__INIT;
    closed.run_id = finished.run_id = exchange->slot->state.run_id.text;
    fa_run_summary progress = fa_run_summarize(run);
    fa_external_round docket;
    if (progress.finished) {
        finished.version = progress.version;
        response.answer_case = FEDAGG__V1__CLOSE_RESPONSE__ANSWER_FINISHED;
        response.finished = &finished;
    } else if (fa_run_referred(run, &docket, &closed.updates)) {
        closed.round = docket.round;
        closed.seal = docket.seal;
        response.answer_case = FEDAGG__V1__CLOSE_RESPONSE__ANSWER_CLOSED;
        response.closed = &closed;
    } else if (progress.held && self->until_held) {
        response.answer_case = FEDAGG__V1__CLOSE_RESPONSE__ANSWER_HELD;
        response.held = progress.version + 1;
    } else {
        return false;
    }
    fa_call_send(exchange->call, &response.base);
    return true;
}

static void advance(fa_exchange *exchange)
{
    const await_call *self = (await_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || !self->asked) {
        return;
    }
    fa_error err;
    fa_run *run = exchange->slot->run;
    if (run && !fa_run_check_refers(run, &err)) {
        fa_exchange_finish(exchange, &err);
    } else if (run && answer(self, run)) {
        fa_exchange_finish(exchange, NULL);
    } else if (fa_exchange_idle(exchange)) {
        send_heartbeat(exchange);
    }
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    await_call *self = context;
    const Fedagg__V1__CloseRequest *request = (const Fedagg__V1__CloseRequest *)message;
    fa_exchange_enter(&self->exchange);
    fa_error err;
    self->until_held = request->until_held;
    self->asked = fa_slot_find_run(self->exchange.slot, request->run_id, &err) || err.code == FA_NO_MODEL;
    if (!self->asked) {
        fa_exchange_finish(&self->exchange, &err);
    }
    fa_exchange_leave(&self->exchange);
}

static void *open_await(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "AwaitClose", .size = sizeof(await_call), .advance = advance};
    return fa_exchange_open(&type, service, call, "Await", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_await_close = {&fa_method_await_close, &handler, open_await};
