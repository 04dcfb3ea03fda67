/* The server's side of the fedagg.cluster.Peer service, through which replicas fetch each other's partial
 * sums and files. The cluster worker exports a sum, and the calls, on any event loop, read it where it lies.
 * The cluster owns the fa_peer_export, and the calls find it in the service's `route_context`. */
#pragma once

#include "server/api/grpc/exchange.h"
#include "server/base/thread.h"
#include "server/cluster/peer/client.h"

/* The monitor guards these fields, but `sum` may be read without it. */
typedef struct {
    fa_monitor monitor;
    char secret[65]; /* Callers must show this. It is empty until the replica has joined the run. */

    _Atomic(const fa_aggregate *) sum; /* This is NULL while no sum is exported. */
    fa_sum_label label;
    size_t readers; /* Each ReadSum call that is sending the sum counts itself here. */
    fa_signal changed;
} fa_peer_export;

/* ---- For the cluster worker */

void fa_peer_export_init(fa_peer_export *export);
void fa_peer_export_set_secret(fa_peer_export *export, const char *secret);
/* The sum must not change until it has been withdrawn. */
void fa_peer_export_sum(fa_peer_export *export, const fa_aggregate *sum, const fa_sum_label *label);
/* Cancels the calls that are reading the sum, if there is one, and returns once they have ended. */
void fa_peer_export_withdraw(fa_peer_export *export);

/* A replica keeps a version's model and ledger in STATE/offer until it knows that the version is published.
 * This gives the same state, but with that directory as `models` and `rounds`. The optimiser's state needs no
 * such place, because it counts only once its version has appeared. */
fa_state fa_offer_state(const fa_state *state);

/* ---- For the event loops */

extern const fa_route fa_route_read_sum, fa_route_read_file;
extern const fa_route *const fa_peer_routes[]; /* The list ends with NULL. */

/* Admits only a caller that has the cluster's secret. */
bool fa_peer_admit(const fa_service *service, const fa_call *call, fa_error *err);
/* Acquires the slot. Fails with FA_UNAVAILABLE unless the run is loaded. */
bool fa_peer_require_run(fa_exchange *exchange, fa_error *err);
