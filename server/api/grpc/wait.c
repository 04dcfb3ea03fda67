/* Wait: sends heartbeats until the round has something for this client, or the cohort tells it to come back
 * later. With `fate_only`, it waits until it is known what has become of the client's update. */
#include "core/checked.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/task.h"
#include "server/run/table/table.h"

typedef struct {
    fa_exchange exchange;
    fa_task_request question;
    char client[FA_MAX_CLIENT_NAME + 1];
    bool comes_back, fate_only;
    uint64_t asked_at;
    uint64_t ends_at; /* the call ends then, even with no answer */
} wait_exchange;

static bool send_task(const wait_exchange *self, const fa_round_actions *actions, fa_error *err)
{
    const fa_exchange *exchange = &self->exchange;
    Fedagg__V1__Task task = fa_task_of(exchange->slot, actions->round);
    unsigned field = actions->verdict == FA_RESEND     ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_RESEND
                     : actions->verdict == FA_EVALUATE ? FEDAGG__V1__WAIT_RESPONSE__ANSWER_EVALUATE
                                                       : FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK;
    return fa_send_configured(exchange->slot, exchange->call, field, &task.base, &task,
                              actions->verdict == FA_EVALUATE ? NULL : self->client, err);
}

static void send_later(const fa_exchange *exchange, uint64_t round, uint64_t absence)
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
    fa_call_send_part(exchange->call, FEDAGG__V1__WAIT_RESPONSE__ANSWER_LATER, &later.base);
}

/* Returns whether the call goes on. */
static bool keep_waiting(wait_exchange *self, uint64_t counted_round)
{
    fa_exchange *exchange = &self->exchange;
    if (fa_exchange_idle(exchange)) {
        Fedagg__V1__Heartbeat heartbeat = fa_heartbeat_of(exchange->slot);
        heartbeat.counted_round = counted_round;
        fa_call_send_part(exchange->call, FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT, &heartbeat.base);
    }
    uint64_t now = fa_now();
    if (now < self->ends_at && self->ends_at < exchange->heartbeat_at) {
        fa_exchange_wait(exchange, &exchange->slot->moved, self->ends_at - now + FA_MILLISECOND);
    }
    return now < self->ends_at;
}

/* The answer normally comes at once, but may have to wait for a new leader. Returns whether the call goes on.
 */
static bool await_decision(wait_exchange *self)
{
    fa_exchange *exchange = &self->exchange;
    uint64_t now = fa_now();
    bool is_late = now >= self->asked_at + FA_HEARTBEAT_INTERVAL;
    bool is_over = now >= self->ends_at && (self->ends_at > 0 || is_late);
    if ((is_late && now >= exchange->heartbeat_at) || (is_over && exchange->heartbeat_at == 0)) {
        exchange->heartbeat_at = now + FA_HEARTBEAT_INTERVAL;
        Fedagg__V1__Heartbeat heartbeat = fa_heartbeat_of(exchange->slot);
        fa_call_send_part(exchange->call, FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT, &heartbeat.base);
    }
    uint64_t left = self->ends_at > now ? self->ends_at - now : FA_SECOND;
    fa_exchange_wait(exchange, &exchange->slot->settled, fa_min(left, FA_SECOND) + FA_MILLISECOND);
    return !is_over;
}

/* Another replica may just have counted the update or the report, or have extended the run. */
static void catch_up(fa_exchange *exchange)
{
    fa_run_make_current(exchange->slot->run);
    fa_exchange_wait(exchange, &exchange->slot->settled, FA_SECOND);
}

static void tell_fate(wait_exchange *self, bool is_current)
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
        fa_exchange_reply(exchange, &response.base);
    } else if (!keep_waiting(self, 0)) {
        fa_exchange_finish(exchange, NULL);
    }
}

static void advance(fa_exchange *exchange)
{
    wait_exchange *self = (wait_exchange *)exchange;
    if (fa_exchange_stop_if_asked(exchange)) {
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
    fa_round_actions actions = run ? fa_run_ask(run, &self->question, !self->comes_back, &absence, &err)
                                   : (fa_round_actions){FA_WAIT};
    if (!is_current &&
        (actions.verdict == FA_RESEND || actions.verdict == FA_EVALUATE || actions.verdict == FA_FINISH)) {
        catch_up(exchange);
        return;
    }
    bool ok = actions.verdict != FA_REFUSE;
    if (absence == FA_UNDECIDED) {
        if (await_decision(self)) {
            return;
        }
    } else if (absence > 0 && self->comes_back) {
        send_later(exchange, actions.round, absence);
    } else if (actions.verdict == FA_WAIT) {
        if (keep_waiting(self, actions.counted ? actions.round : 0)) {
            return;
        }
    } else if (actions.verdict == FA_FINISH) {
        fa_send_finished(exchange->call, FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED,
                         exchange->slot->state.run_id.text, actions.round);
    } else if (ok) {
        ok = send_task(self, &actions, &err);
    }
    fa_exchange_finish(exchange, ok ? NULL : &err);
}

/* Answers a client that was busy or absent when another run replaced its own. */
static bool tell_of_end(fa_exchange *exchange, const char *run_id)
{
    fa_run_entry ended;
    if (!fa_run_table_find_ended(exchange->service->run_table, run_id, &ended)) {
        return false;
    }
    fa_send_finished(exchange->call, FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED, ended.id.text,
                     ended.version);
    fa_exchange_finish(exchange, NULL);
    return true;
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    wait_exchange *self = (wait_exchange *)exchange;
    const Fedagg__V1__WaitRequest *request = (const Fedagg__V1__WaitRequest *)message;
    if (!fa_exchange_expect_run(exchange, request->run_id, err)) {
        return err->code == FA_WRONG_RUN && tell_of_end(exchange, request->run_id);
    }
    fa_name name;
    if (!fa_exchange_name(exchange, request->client, &name, err)) {
        return false;
    }
    snprintf(self->client, sizeof self->client, "%.*s", FA_MAX_CLIENT_NAME, name.text);
    fa_request_label(exchange->request, self->client, 0);
    self->question =
        (fa_task_request){self->client, request->after_round, request->pushed_round, request->evaluates};
    self->comes_back = request->comes_back;
    self->fate_only = request->fate_only;
    self->asked_at = fa_now();
    uint64_t limit = request->at_most_ms * FA_MILLISECOND;
    self->ends_at = request->no_wait ? 0 : limit > 0 ? fa_now() + limit : UINT64_MAX;
    return true;
}

static const fa_exchange_type type = {.name = "Wait",
                                      .first_phase = "Await",
                                      .size = sizeof(wait_exchange),
                                      .read = read_request,
                                      .advance = advance,
                                      .only_waits = true};
const fa_route fa_route_wait = FA_EXCHANGE_ROUTE(fa_method_wait, type);
