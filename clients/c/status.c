#include "clients/c/exchange.h"
#include "core/checked.h"

typedef struct {
    fa_client_call exchange;
    fa_kept_status *status;
    bool patterns;
} inquiry;

static bool begin(fa_client_call *exchange, fa_error *err)
{
    (void)err;
    Fedagg__V1__StatusRequest request = FEDAGG__V1__STATUS_REQUEST__INIT;
    request.patterns = FA_OWNER(exchange, inquiry, exchange)->patterns;
    fa_call_send(exchange->call, &request.base);
    fa_call_end(exchange->call);
    return true;
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    inquiry *self = FA_OWNER(exchange, inquiry, exchange);
    exchange->answered = fa_keep_status(self->status, (const Fedagg__V1__Status *)message, err);
    return exchange->answered;
}

static const fa_client_call_steps steps = {&fa_method_status, begin, on_message};

bool fa_client_fetch_patterns(fa_client *client, fa_kept_status *status, fa_error *err)
{
    inquiry self = {.exchange = {client, &steps}, .status = status, .patterns = true};
    return fa_client_call_run(&self.exchange, err);
}

bool fa_client_fetch_status(fa_client *client, fa_kept_status *status, fa_error *err)
{
    inquiry self = {.exchange = {client, &steps}, .status = status};
    return fa_client_call_run(&self.exchange, err);
}

const fa_status *fa_client_status(fa_client *client, fa_error *err)
{
    return fa_client_fetch_status(client, &client->status, err) ? &client->status.view : NULL;
}
