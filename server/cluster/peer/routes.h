/* The server's side of the Peer service, with one file for each call. The calls run on the event loops, and
 * find the replica's fa_peer_export in the service's `route_context`. */
#pragma once

#include "server/api/grpc/exchange.h"
#include "server/cluster/peer/export.h"
#include "server/cluster/peer/methods.h"

extern const fa_route fa_route_ping, fa_route_read_sum, fa_route_read_file;
extern const fa_route *const fa_peer_routes[]; /* those three, and NULL */

/* Admits only a caller that has the cluster's secret. */
bool fa_peer_admit(const fa_service *service, const fa_call *call, fa_error *err);

/* Fails with FA_UNAVAILABLE unless the run is loaded. */
bool fa_peer_require_run(const fa_exchange *exchange, fa_error *err);
