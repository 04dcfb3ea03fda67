/* Ping: tells another replica that this one can be reached, and has the run. */
#include "server/cluster/peer/routes.h"

static void advance(fa_exchange *exchange)
{
    fa_exchange_stop_if_asked(exchange);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    (void)message;
    fa_exchange *exchange = context;
    fa_exchange_enter(exchange);
    if (!fa_exchange_stop_if_asked(exchange)) {
        Fedagg__Cluster__PingResponse response = FEDAGG__CLUSTER__PING_RESPONSE__INIT;
        fa_error err;
        bool has_run = fa_peer_require_run(exchange, &err);
        if (has_run) {
            fa_call_send(exchange->call, &response.base);
        }
        fa_exchange_finish(exchange, has_run ? NULL : &err);
    }
    fa_exchange_leave(exchange);
}

static void *open_ping(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {.name = "Ping", .size = sizeof(fa_exchange), .advance = advance};
    return fa_exchange_open(&type, service, call, "Answer", err);
}

static const fa_call_handler handler = {.on_message = on_message, .on_close = fa_exchange_closed};

const fa_route fa_route_ping = {&fa_method_ping, &handler, open_ping};
