/* SecureStep: gives a site's message to its group, and sends heartbeats until the phase has ended. */
#include <string.h>

#include "rpc/tls.h"
#include "server/api/grpc/exchange.h"
#include "server/run/secure/step.h"

typedef struct {
    fa_exchange exchange;
    fa_secure_message message;
    bool no_wait, is_taken, is_waiting;
} step_call;

static void send_answer(void *call, const Fedagg__V1__SecureResponse *answer)
{
    fa_call_send(call, &answer->base);
}

static void refuse(fa_exchange *exchange, const fa_error *why)
{
    fa_log_limited(FA_LOG_WARNING, "refused a step of the secure protocol from '%s' (%s): %s",
                   ((step_call *)exchange)->message.client, fa_code_name(why->code), why->message);
    fa_exchange_finish(exchange, why);
}

static void advance(fa_exchange *exchange)
{
    step_call *self = (step_call *)exchange;
    if (fa_exchange_stop_if_asked(exchange)) {
        return;
    }
    fa_error err;
    fa_round_verdict verdict = fa_secure_step(exchange->slot->run, &self->message, &self->is_taken,
                                              send_answer, exchange->call, &err);
    if (verdict == FA_REFUSE) {
        refuse(exchange, &err);
        return;
    }
    /* A message has to wait outside its group while the version is being hashed, and must not be lost. */
    bool ends = verdict == FA_PROCEED || (self->no_wait && self->is_taken);
    /* The group has the message even if this call cannot wait, so waiting calls cannot hold up a phase. */
    if (!ends && !self->is_waiting && !fa_exchange_may_wait(exchange, &err)) {
        fa_exchange_finish(exchange, &err);
        return;
    }
    if (verdict == FA_WAIT) {
        self->is_waiting = true;
        fa_exchange_send_heartbeats(exchange, FEDAGG__V1__SECURE_RESPONSE__ANSWER_HEARTBEAT);
    }
    if (ends) {
        fa_exchange_finish(exchange, NULL);
    }
}

/* A caller with a token may be behind a proxy, whose certificate this is. */
static bool check_signing_key(const fa_exchange *exchange, const Fedagg__V1__Advert *advert, fa_error *err)
{
    const fa_certificate *certificate = fa_call_certificate(exchange->call);
    bool is_own =
        certificate && certificate->has_p256_key && !*fa_call_bearer(exchange->call) &&
        strcmp(fa_access_caller(&exchange->service->access, exchange->call).name, advert->client) == 0;
    return !is_own || memcmp(certificate->p256_key, advert->signing_key.data, FA_SIGNING_KEY_BYTES) == 0 ||
           fa_fail(err, FA_MALFORMED, "'%s' must sign its advert with the key of its certificate",
                   advert->client);
}

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    step_call *self = (step_call *)exchange;
    const Fedagg__V1__SecureRequest *request = (const Fedagg__V1__SecureRequest *)message;
    fa_name name;
    if (!fa_exchange_run(exchange, request->run_id, err) ||
        !fa_exchange_name(exchange, request->client, &name, err) ||
        !fa_secure_message_read(&self->message, request, name.text, err)) {
        return false;
    }
    self->no_wait = request->no_wait;
    fa_request_label(exchange->request, self->message.client, request->round);
    return request->step_case != FEDAGG__V1__SECURE_REQUEST__STEP_ADVERT ||
           check_signing_key(exchange, request->advert, err);
}

static void destroy(fa_exchange *exchange)
{
    fa_secure_message_clear(&((step_call *)exchange)->message);
}

static const fa_exchange_type type = {.name = "SecureStep",
                                      .first_phase = "Await",
                                      .size = sizeof(step_call),
                                      .read = read_request,
                                      .refuse = refuse,
                                      .advance = advance,
                                      .destroy = destroy};
const fa_route fa_route_secure_step = FA_EXCHANGE_ROUTE(fa_method_secure_step, type);
