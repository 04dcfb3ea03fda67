/* Wait: heartbeats, until the round has something for this client, or the cohort sends it away. With
 * `fate_only`, until it is known what has become of the client's update. */
#include "core/checked.h"
#include "rpc/aggregator.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/task.h"
#include "server/run/table/table.h"

typedef struct {
    fa_exchange exchange;
    fa_question question; /* its client is NULL until the request has come */
    char client[FA_MAX_CLIENT_NAME + 1];
    bool comes_back, fate_only;
    uint64_t asked_at;
    uint64_t ends_at; /* if there is no answer by then */
} wait_call;

static void send_heartbeat(const fa_exchange *exchange, uint64_t counted_round)
{
    Fedagg__V1__Heartbeat heartbeat = fa_slot_heartbeat(exchange->slot);
    heartbeat.counted_round = counted_round;
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT;
    response.heartbeat = &heartbeat;
    fa_call_send(exchange->call, &response.base);
}

static bool send_task(const wait_call *self, const fa_actions *actions, fa_error *err)
{
    const fa_exchange *exchange = &self->exchange;
    Fedagg__V1__Task task = fa_slot_task(exchange->slot, actions->round);
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = actions->verdict == FA_RESEND     ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_RESEND
                           : actions->verdict == FA_EVALUATE ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_EVALUATE
                                                             : FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK;
    response.task = &task; /* all three share this place */
    return fa_send_configured(exchange->slot, exchange->call, &response.base, &task,
                              actions->verdict == FA_EVALUATE ? NULL : self->client, err);
}

static void send_finished(const fa_exchange *exchange, Fedagg__V1__Finished finished)
{
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED;
    response.finished = &finished;
    fa_call_send(exchange->call, &response.base);
}

static void send_away(const fa_exchange *exchange, uint64_t round, uint64_t absence)
{
    fa_service *service = exchange->service;
    uint64_t back_at = fa_now() + absence;
    for (uint64_t latest = service->all_back_at;
         latest < back_at && !atomic_compare_exchange_weak(&service->all_back_at, &latest, back_at);) {
    }
    Fedagg__V1__Later later = FEDAGG__V1__LATER__INIT;
    later.run_id = exchange->slot->state.run_id.text;
    later.round = round;
    later.come_back_ms = (uint32_t)fa_divide_up(absence, FA_MILLISECOND);
    Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_LATER;
    response.later = &later;
    fa_call_send(exchange->call, &response.base);
}

/* Returns whether the call goes on. */
static bool linger(wait_call *self, uint64_t counted_round)
{
    fa_exchange *exchange = &self->exchange;
    if (fa_exchange_idle(exchange)) {
        send_heartbeat(exchange, counted_round);
    }
    uint64_t now = fa_now();
    if (now < self->ends_at && self->ends_at < exchange->heartbeat_at) {
        fa_exchange_wait(exchange, &exchange->slot->moved, self->ends_at - now + FA_MILLISECOND);
    }
    return now < self->ends_at;
}

/* Another replica may just have counted the update or the report, or have extended the run. */
static void catch_up(fa_exchange *exchange)
{
    fa_run_make_current(exchange->slot->run);
    fa_exchange_wait(exchange, &exchange->slot->settled, FA_SECOND);
}

static void tell_fate(wait_call *self, bool is_current)
{
    fa_exchange *exchange = &self->exchange;
    fa_error err;
    Fedagg__V1__Fate fate;
    if (!fa_run_fate(exchange->slot->run, self->client, self->question.pushed_round, &fate, &err)) {
        fa_exchange_finish(exchange, &err);
    } else if (!is_current) {
        catch_up(exchange);
    } else if (fate.state != FEDAGG__V1__FATE__STATE__PENDING || self->ends_at == 0) {
        Fedagg__V1__WaitResponse response = FEDAGG__V1__WAIT_RESPONSE__INIT;
        response.answer_case = FEDAGG__V1__WAIT_RESPONSE__ANSWER_FATE;
        response.fate = &fate;
        fa_call_send(exchange->call, &response.base);
        fa_exchange_finish(exchange, NULL);
    } else if (!linger(self, 0)) {
        fa_exchange_finish(exchange, NULL);
    }
}

static void advance(fa_exchange *exchange)
{
    wait_call *self = (wait_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange) || !self->question.client) {
        return;
    }
    fa_error err;
    fa_run *run = exchange->slot->run;
    uint64_t absence = 0;
    bool is_current = !run || fa_run_is_current(run, self->asked_at);
    if (run && self->fate_only) {
        tell_fate(self, is_current);
        return;
    }
    fa_actions actions =
        run ? fa_run_ask(run, &self->question, !self->comes_back, &absence, &err) : (fa_actions){FA_HOLD};
    if (!is_current &&
        (actions.verdict == FA_RESEND || actions.verdict == FA_EVALUATE || actions.verdict == FA_FINISH)) {
        catch_up(exchange);
        return;
    }
    bool ok = actions.verdict != FA_REFUSE;
    if (absence > 0 && self->comes_back) {
        send_away(exchange, actions.round, absence);
    } else if (actions.verdict == FA_HOLD) {
        if (linger(self, actions.counted ? actions.round : 0)) {
            return;
        }
    } else if (actions.verdict == FA_FINISH) {
        send_finished(exchange, fa_slot_finished(exchange->slot, actions.round));
    } else if (ok) {
        ok = send_task(self, &actions, &err);
    }
    fa_exchange_finish(exchange, ok ? NULL : &err);
}

/* For a client that was busy or away when its run gave way to another. */
static bool tell_of_end(fa_exchange *exchange, const char *run_id)
{
    fa_run_entry ended;
    if (!fa_run_table_find_ended(exchange->service->run_table, run_id, &ended)) {
        return false;
    }
    Fedagg__V1__Finished finished = fa_slot_finished(exchange->slot, ended.version);
    finished.run_id = ended.id.text;
    send_finished(exchange, finished);
    return true;
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    wait_call *self = context;
    const Fedagg__V1__WaitRequest *request = (const Fedagg__V1__WaitRequest *)message;
    fa_exchange_enter(&self->exchange);
    fa_name name;
    fa_error err;
    if ((fa_slot_find_run(self->exchange.slot, request->run_id, &err) || err.code == FA_NO_MODEL) &&
        fa_exchange_name(&self->exchange, request->client, &name, &err)) {
        snprintf(self->client, sizeof self->client, "%.*s", FA_MAX_CLIENT_NAME, name.text);
        fa_request_label(self->exchange.request, self->client, 0);
        self->question =
            (fa_question){self->client, request->after_round, request->pushed_round, request->evaluates};
        self->comes_back = request->comes_back;
        self->fate_only = request->fate_only;
        self->asked_at = fa_now();
        uint64_t limit = request->at_most_ms * FA_MILLISECOND;
        self->ends_at = request->no_wait ? 0 : limit > 0 ? fa_now() + limit : UINT64_MAX;
    } else {
        bool has_ended = err.code == FA_WRONG_RUN && tell_of_end(&self->exchange, request->run_id);
        fa_exchange_finish(&self->exchange, has_ended ? NULL : &err);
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
