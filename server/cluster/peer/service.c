#include "server/cluster/peer/service.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

#include "server/cluster/peer/call.h"

void fa_peer_export_init(fa_peer_export *export)
{
    *export = (fa_peer_export){0};
    fa_monitor_init(&export->monitor);
    fa_signal_init(&export->changed);
}

void fa_peer_export_set_secret(fa_peer_export *export, const char *secret)
{
    fa_monitor_enter(&export->monitor);
    snprintf(export->secret, sizeof export->secret, "%s", secret);
    fa_monitor_leave(&export->monitor);
}

void fa_peer_export_sum(fa_peer_export *export, const fa_aggregate *sum, const fa_sum_label *label)
{
    fa_monitor_enter(&export->monitor);
    export->sum = sum;
    export->label = *label;
    fa_monitor_leave(&export->monitor);
    fa_signal_raise(&export->changed);
}

void fa_peer_export_withdraw(fa_peer_export *export)
{
    if (!export->sum) {
        return;
    }
    fa_monitor_enter(&export->monitor);
    export->sum = NULL;
    fa_monitor_leave(&export->monitor);
    fa_signal_raise(&export->changed);
    fa_monitor_enter(&export->monitor);
    while (export->readers > 0) {
        fa_monitor_wait(&export->monitor);
    }
    fa_monitor_leave(&export->monitor);
}

fa_state fa_offer_state(const fa_state *state)
{
    fa_state offer = *state;
    offer.models = offer.rounds = fa_path_of("%s/offer", state->root.text);
    return offer;
}

bool fa_peer_admit(const fa_service *service, const fa_call *call, fa_error *err)
{
    fa_peer_export *export = service->route_context;
    const char *bearer = fa_call_bearer(call);
    fa_monitor_enter(&export->monitor);
    size_t length = strlen(export->secret);
    bool matches = strlen(bearer) == length && CRYPTO_memcmp(bearer, export->secret, length) == 0;
    fa_monitor_leave(&export->monitor);
    if (length == 0) {
        return fa_fail(err, FA_UNAVAILABLE, "this replica has yet to join its cluster's run");
    }
    return matches ||
           fa_fail(err, FA_UNAUTHENTICATED, "this call is for replicas, and it lacks the cluster's secret");
}

bool fa_peer_require_run(fa_exchange *exchange, fa_error *err)
{
    return fa_exchange_acquire(exchange, "", err) &&
           (exchange->slot->run || fa_fail(err, FA_UNAVAILABLE, "this replica has not loaded the run"));
}

/* ---- Ping tells another replica that this one can be reached, and has the run */

static bool read_request(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    (void)message;
    return fa_peer_require_run(exchange, err);
}

static void advance(fa_exchange *exchange)
{
    if (!fa_exchange_stop_if_asked(exchange)) {
        Fedagg__Cluster__PingResponse response = FEDAGG__CLUSTER__PING_RESPONSE__INIT;
        fa_exchange_reply(exchange, &response.base);
    }
}

static const fa_exchange_type type = {.name = "Ping",
                                      .first_phase = "Answer",
                                      .size = sizeof(fa_exchange),
                                      .read = read_request,
                                      .advance = advance};
static const fa_route ping = FA_EXCHANGE_ROUTE(fa_method_ping, type);

const fa_route *const fa_peer_routes[] = {&ping, &fa_route_read_sum, &fa_route_read_file, NULL};
