/* STATE/replica.json, which makes a state directory a replica's. A replica is its disk: wherever that is
 * mounted, it has the same id, and so the same claims. */
#pragma once

#include "server/store/state.h"

typedef struct {
    fa_digest_text id;
    /* Until it has joined, a run in the directory is only a candidate, which may lose to another replica's.
     */
    bool has_joined;
} fa_replica_id;

/* Refuses a replica's directory for a daemon on its own, and the other way round. */
bool fa_replica_id_check(const char *state_dir, bool is_replica, fa_error *err);
/* Makes one if there is none. */
bool fa_replica_id_open(fa_replica_id *replica_id, const fa_state *state, fa_error *err);
bool fa_replica_id_note_joined(fa_replica_id *replica_id, const fa_state *state, fa_error *err);
