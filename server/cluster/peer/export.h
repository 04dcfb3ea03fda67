/* What a replica has for other replicas to fetch, and the token that they must show. The cluster worker puts
 * things on the counter, and the calls of the Peer service, on any event loop, take them from it. */
#pragma once

#include "server/base/signal.h"
#include "server/base/thread.h"
#include "server/cluster/peer/client.h"
#include "server/store/state.h"

typedef struct fa_peer_export {
    fa_monitor monitor;
    char secret[65]; /* empty until it is known */

    const fa_aggregate *sum; /* or NULL */
    fa_sum_label label;
    size_t borrowers;
    fa_signal changed;
} fa_peer_export;

void fa_peer_export_init(fa_peer_export *export);
void fa_peer_export_set_secret(fa_peer_export *export, const char *secret);

/* The sum must not change until it has been withdrawn. */
void fa_peer_export_lend(fa_peer_export *export, const fa_aggregate *sum, const fa_sum_label *label);
/* Ends the calls that are reading it, and returns once they have let go. It is harmless if there is none. */
void fa_peer_export_withdraw(fa_peer_export *export);

/* The sum with the label's round and discards, and the rest of its label; or NULL if that is not on the
 * counter. A borrower watches `changed`, and gives the sum back as soon as it is no longer lent. */
const fa_aggregate *fa_peer_export_borrow(fa_peer_export *export, fa_sum_label *label);
bool fa_peer_export_is_lending(fa_peer_export *export);
void fa_peer_export_give_back(fa_peer_export *export);

/* Where a replica keeps the model and the ledger of a version until it knows that version to be published:
 * the same state, but with `models` and `rounds` both STATE/offer. The optimiser's state needs no such place,
 * since it counts only once its version has appeared. */
fa_state fa_offer_state(const fa_state *state);
