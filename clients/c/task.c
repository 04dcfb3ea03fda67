#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "clients/c/exchange.h"
#include "clients/c/secure/state.h"
#include "core/checked.h"
#include "core/clock.h"

typedef struct {
    fa_client_call exchange;
    uint64_t back_at; /* if the answer is to come back later */
} waiting;

static bool answer(fa_client_call *exchange, fa_task_kind kind, const Fedagg__V1__Task *wire, fa_error *err)
{
    fa_client *client = exchange->client;
    if (!fa_run_id_adopt(&client->run, wire->run_id, err) ||
        (kind != FA_TASK_FINISHED && !fa_secure_note_task(client->secure, wire, err)) ||
        !fa_keep_task(&client->task, wire, err)) {
        return false;
    }
    client->task.view.kind = kind;
    client->task.view.run_id = client->run.text;
    exchange->answered = true;
    return true;
}

static bool on_task(fa_client_call *exchange, const Fedagg__V1__Task *wire, fa_error *err)
{
    fa_client *client = exchange->client;
    if (wire->round <= client->given_round) {
        return fa_fail(err, FA_MALFORMED, "expected a task after round %" PRIu64 ", got one for %" PRIu64,
                       client->given_round, wire->round);
    }
    if (!answer(exchange, FA_TASK_TRAIN, wire, err)) {
        return false;
    }
    client->given_round = wire->round;
    return true;
}

static bool on_resend(fa_client_call *exchange, const Fedagg__V1__Task *wire, fa_error *err)
{
    fa_client *client = exchange->client;
    if (client->pushed_round == 0 || wire->round != client->pushed_round) {
        return fa_fail(err, FA_MALFORMED, "the server wants round %" PRIu64 " again, which was not pushed",
                       wire->round);
    }
    /* Asked once only, so that a caller who no longer has the update waits rather than spins. */
    client->pushed_round = 0;
    return answer(exchange, FA_TASK_RESEND, wire, err);
}

static bool on_finished(fa_client_call *exchange, const Fedagg__V1__Finished *wire, fa_error *err)
{
    Fedagg__V1__Task task = FEDAGG__V1__TASK__INIT;
    task.run_id = wire->run_id;
    task.base_version = wire->version;
    /* If the run is extended, a round that its end overtook is wanted after all. */
    exchange->client->given_round = fa_min(exchange->client->given_round, wire->version);
    return answer(exchange, FA_TASK_FINISHED, &task, err);
}

static bool on_later(fa_client_call *exchange, const Fedagg__V1__Later *wire, fa_error *err)
{
    FA_OWNER(exchange, waiting, exchange)->back_at =
        fa_now() + fa_max(wire->come_back_ms, 1) * FA_MILLISECOND;
    exchange->answered = fa_run_id_adopt(&exchange->client->run, wire->run_id, err);
    return exchange->answered;
}

static void note_counted(fa_client *client, uint64_t round)
{
    if (round > client->sent_round) {
        client->sent_round = round;
        fa_error trouble;
        fa_error_set(&trouble, FA_ALREADY_COUNTED,
                     "'%s' has already been counted in round %" PRIu64
                     ", with an update that this client did not send",
                     client->options.name, round);
        fa_client_notify(client, &trouble,
                         "unless this program was restarted, another site has the same name");
    }
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    const Fedagg__V1__WaitResponse *response = (const Fedagg__V1__WaitResponse *)message;
    switch (response->answer_case) {
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK:
        return on_task(exchange, response->task, err);
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_RESEND:
        return on_resend(exchange, response->resend, err);
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED:
        return on_finished(exchange, response->finished, err);
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_LATER:
        return on_later(exchange, response->later, err);
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT:
        note_counted(exchange->client, response->heartbeat->counted_round);
        exchange->progressed = true;
        return true;
    default: /* something from a newer server */
        exchange->progressed = true;
        return true;
    }
}

const fa_task *fa_client_next_task(fa_client *client, fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_wait, .on_message = on_message};
    if (!fa_client_require_name(client, err)) {
        return NULL;
    }
    Fedagg__V1__WaitRequest request = FEDAGG__V1__WAIT_REQUEST__INIT;
    request.client = (char *)client->options.name;
    request.run_id = client->run.text;
    request.after_round = client->given_round;
    request.pushed_round = client->pushed_round;
    request.comes_back = true;
    for (;;) {
        waiting self = {{client, &steps, &request.base}};
        if (!fa_client_call_run(&self.exchange, err)) {
            return NULL;
        }
        if (self.back_at == 0) {
            return &client->task.view;
        }
        struct timespec until = fa_timespec(self.back_at);
        while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
        }
    }
}

const fa_setting *fa_task_setting(const fa_task *task, const char *name)
{
    for (size_t i = 0; i < task->config_count; i++) {
        if (strcmp(task->config[i].name, name) == 0) {
            return &task->config[i];
        }
    }
    return NULL;
}
