#include "server/cluster/peer/routes.h"

#include <openssl/crypto.h>
#include <string.h>

const fa_route *const fa_peer_routes[] = {&fa_route_ping, &fa_route_read_sum, &fa_route_read_file, NULL};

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

bool fa_peer_require_run(const fa_exchange *exchange, fa_error *err)
{
    return exchange->slot->run || fa_fail(err, FA_UNAVAILABLE, "this replica has not loaded the run");
}
