/* The calls that have one request and one answer. */
#include "clients/c/exchange.h"
#include "clients/c/secure/state.h"
#include "core/checked.h"

typedef struct {
    fa_client_call exchange;
    fa_kept_status *status;
} status_fetch;

static bool keep_status(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    status_fetch *self = FA_OWNER(exchange, status_fetch, exchange);
    const Fedagg__V1__Status *status = (const Fedagg__V1__Status *)message;
    fa_secure_note_status(exchange->client->secure, status);
    exchange->answered = fa_keep_status(self->status, status, err);
    return exchange->answered;
}

static bool fetch_status(fa_client *client, bool patterns, fa_kept_status *status, fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_status, .on_message = keep_status};
    Fedagg__V1__StatusRequest request = FEDAGG__V1__STATUS_REQUEST__INIT;
    request.patterns = patterns;
    status_fetch self = {{client, &steps, &request.base}, status};
    return fa_client_call_run(&self.exchange, err);
}

bool fa_client_fetch_patterns(fa_client *client, fa_kept_status *status, fa_error *err)
{
    return fetch_status(client, true, status, err);
}

bool fa_client_fetch_status(fa_client *client, fa_kept_status *status, fa_error *err)
{
    return fetch_status(client, false, status, err);
}

const fa_status *fa_client_status(fa_client *client, fa_error *err)
{
    return fa_client_fetch_status(client, &client->status, err) ? &client->status.view : NULL;
}

static bool keep_answer(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    exchange->answered = fa_keep_message(&exchange->client->answer, message, err) != NULL;
    return exchange->answered;
}

void *fa_client_ask(fa_client *client, const fa_method *method, const ProtobufCMessage *request,
                    fa_error *err)
{
    const fa_client_call_steps steps = {method, .on_message = keep_answer};
    return fa_client_call_run(&(fa_client_call){client, &steps, request}, err) ? client->answer.message
                                                                               : NULL;
}
