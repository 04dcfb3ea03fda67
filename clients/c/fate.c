/* Asking what has become of an update that has a receipt. */
#include "clients/c/exchange.h"
#include "core/checked.h"

typedef struct {
    fa_client_call exchange;
    uint64_t round;
    bool waits;
    fa_fate *fate;
} fate_call;

static fa_fate_kind kind_of(Fedagg__V1__Fate__State state)
{
    switch (state) {
    case FEDAGG__V1__FATE__STATE__PENDING:
        return FA_FATE_PENDING;
    case FEDAGG__V1__FATE__STATE__PUBLISHED:
        return FA_FATE_PUBLISHED;
    case FEDAGG__V1__FATE__STATE__LOST:
        return FA_FATE_LOST;
    case FEDAGG__V1__FATE__STATE__DROPPED:
        return FA_FATE_DROPPED;
    default:
        return FA_FATE_FORGOTTEN;
    }
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    (void)err;
    fate_call *self = FA_OWNER(exchange, fate_call, exchange);
    const Fedagg__V1__WaitResponse *response = (const Fedagg__V1__WaitResponse *)message;
    *self->fate = (fa_fate){FA_FATE_PENDING, self->round};
    if (response->answer_case == FEDAGG__V1__WAIT_RESPONSE__ANSWER_FATE) {
        *self->fate = (fa_fate){kind_of(response->fate->state), response->fate->version};
    } else if (response->answer_case ==
               FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED) { /* the next run has begun */
        self->fate->kind = response->finished->version < self->round ? FA_FATE_DROPPED : FA_FATE_FORGOTTEN;
    }
    exchange->progressed = true;
    exchange->answered = !self->waits || self->fate->kind != FA_FATE_PENDING;
    return true;
}

bool fa_client_fate(fa_client *client, const char *run_id, uint64_t round, bool wait, fa_fate *fate,
                    fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_wait, .on_message = on_message};
    fa_run_id run;
    Fedagg__V1__WaitRequest request = FEDAGG__V1__WAIT_REQUEST__INIT;
    request.client = (char *)client->options.name;
    request.run_id = run.text;
    request.after_round = UINT64_MAX;
    request.pushed_round = round;
    request.fate_only = true;
    request.no_wait = !wait;
    fate_call self = {{client, &steps, &request.base}, round, wait, fate};
    return fa_client_require_name(client, err) &&
           fa_run_id_set(&run, run_id ? run_id : client->run.text, err) &&
           fa_client_call_run(&self.exchange, err);
}
