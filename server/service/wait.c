/* Wait: heartbeats, until the round has something for this client. */
#include "rpc/aggregator.h"
#include "server/service/exchange.h"

typedef struct {
    fa_exchange exchange;
    fa_question question; /* its client is NULL until the request has come */
    char client[FA_MAX_CLIENT_NAME + 1];
} wait_call;

static void send_heartbeat(const fa_exchange *exchange)
{
    Fedagg__V1__Heartbeat heartbeat = fa_service_heartbeat(exchange->service);
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT;
    response.heartbeat = &heartbeat;
    fa_call_send(exchange->call, &response.base);
}

static void send_task(const fa_exchange *exchange, const fa_actions *actions)
{
    Fedagg__V1__Task task = FEDAGG__V1__TASK__INIT;
    task.run_id = exchange->service->host->state.run_id.text;
    task.round = actions->round;
    task.base_version = actions->round - 1;
    task.rounds = exchange->service->host->config->rounds;
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = actions->verdict == FA_RESEND ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_RESEND
                                                         : FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK;
    response.task = &task; /* and `resend`, which shares its place */
    fa_call_send(exchange->call, &response.base);
}

static void send_finished(const fa_exchange *exchange, uint64_t version)
{
    Fedagg__V1__Finished finished = FEDAGG__V1__FINISHED__INIT;
    finished.run_id = exchange->service->host->state.run_id.text;
    finished.version = version;
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED;
    response.finished = &finished;
    fa_call_send(exchange->call, &response.base);
}

static void advance(fa_exchange *exchange)
{
    wait_call *self = (wait_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || !self->question.client) {
        return;
    }
    fa_error err;
    fa_actions actions = fa_run_ask(exchange->service->run, &self->question, &err);
    if (actions.verdict == FA_HOLD) {
        if (fa_exchange_idle(exchange)) {
            send_heartbeat(exchange);
        }
        return;
    }
    if (actions.verdict == FA_FINISH) {
        send_finished(exchange, actions.round);
    } else if (actions.verdict != FA_REFUSE) {
        send_task(exchange, &actions);
    }
    fa_exchange_finish(exchange, actions.verdict == FA_REFUSE ? &err : NULL);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    wait_call *self = context;
    const Fedagg__V1__WaitRequest *request = (const Fedagg__V1__WaitRequest *)message;
    fa_exchange_enter(&self->exchange);
    fa_error err;
    if (fa_service_check_run(self->exchange.service, request->run_id, &err) &&
        fa_check_client_name(request->client, &err)) {
        snprintf(self->client, sizeof self->client, "%s", request->client);
        self->question = (fa_question){self->client, request->after_round, request->pushed_round};
    } else {
        fa_exchange_finish(&self->exchange, &err);
    }
    fa_exchange_leave(&self->exchange);
}

static void *open_wait(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "Wait", .size = sizeof(wait_call), .advance = advance};
    return fa_exchange_open(&type, service, call, "Await", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_wait = {&fa_method_wait, &handler, open_wait};
