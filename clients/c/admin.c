#include "clients/c/admin.h"

#include "clients/c/exchange.h"
#include "core/checked.h"

typedef struct {
    fa_client_call exchange;
    const ProtobufCMessage *request;
    fa_kept *answer;
} admin_call;

static bool begin(fa_client_call *exchange, fa_error *err)
{
    (void)err;
    fa_call_send(exchange->call, FA_OWNER(exchange, admin_call, exchange)->request);
    fa_call_end(exchange->call);
    return true;
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    exchange->answered = fa_keep_message(FA_OWNER(exchange, admin_call, exchange)->answer, message) != NULL;
    return exchange->answered || fa_fail_memory(err);
}

void *fa_admin_call(fa_client *client, const fa_method *method, const ProtobufCMessage *request,
                    fa_kept *answer, fa_error *err)
{
    const fa_client_call_steps steps = {method, begin, on_message};
    admin_call self = {{client, &steps}, request, answer};
    return fa_client_call_run(&self.exchange, err) ? answer->message : NULL;
}
