/* AwaitClose: sends heartbeats until a round awaits an admin's result or the run has finished. */
#include "server/api/grpc/exchange.h"
#include "server/run/external_source.h"

typedef struct {
    fa_exchange exchange;
    bool until_held;
} await_close_call;

/* Returns whether there was an answer to send. */
static bool answer(const await_close_call *self, fa_run *run)
{
    const fa_exchange *exchange = &self->exchange;
    Fedagg__V1__CloseResponse response = FEDAGG__V1__CLOSE_RESPONSE__INIT;
    Fedagg__V1__ClosedRound closed = FEDAGG__V1__CLOSED_ROUND__INIT;
    Fedagg__V1__Finished finished = FEDAGG__V1__FINISHED__INIT;
    closed.run_id = finished.run_id = exchange->slot->state.run_id.text;
    fa_run_summary progress = fa_run_summarize(run);
    fa_external_round awaited;
    if (progress.finished) {
        finished.version = progress.version;
        response.answer_case = FEDAGG__V1__CLOSE_RESPONSE__ANSWER_FINISHED;
        response.finished = &finished;
    } else if (fa_run_awaits_result(run, &awaited, &closed.updates)) {
        closed.round = awaited.round;
        closed.seal = awaited.fingerprint;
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
    const await_close_call *self = (await_close_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    fa_error err;
    fa_run *run = exchange->slot->run;
    if (run && !fa_run_check_external(run, &err)) {
        fa_exchange_finish(exchange, &err);
    } else if (run && answer(self, run)) {
        fa_exchange_finish(exchange, NULL);
    } else {
        fa_exchange_send_heartbeats(exchange, FEDAGG__V1__CLOSE_RESPONSE__ANSWER_HEARTBEAT);
    }
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    await_close_call *self = (await_close_call *)exchange;
    const Fedagg__V1__CloseRequest *request = (const Fedagg__V1__CloseRequest *)message;
    self->until_held = request->until_held;
    return fa_exchange_expect_run(exchange, request->run_id, err);
}

static const fa_exchange_type type = {.name = "AwaitClose",
                                      .first_phase = "Await",
                                      .size = sizeof(await_close_call),
                                      .read = read_request,
                                      .advance = advance};
const fa_route fa_route_await_close = FA_EXCHANGE_ROUTE(fa_method_await_close, type);
