/* STATE/replica.json, which makes a state directory a replica's. A replica is its disk: wherever that is
 * mounted, it has the same id, and so the same claims. Once the cluster worker has started, it owns this. */
#pragma once

#include "server/store/state.h"

typedef struct {
    fa_digest_text id;
    /* Until it has joined, the directory's run is only a candidate, and another replica's may win. */
    bool has_joined;
} fa_replica_id;

/* Refuses a replica's directory for a daemon on its own, and the other way round. */
bool fa_replica_id_check(const char *state_dir, bool is_replica, fa_error *err);
/* Reads the file, or creates it with a new id. */
bool fa_replica_id_open(fa_replica_id *replica_id, const fa_state *state, fa_error *err);
bool fa_replica_id_note_joined(fa_replica_id *replica_id, const fa_state *state, fa_error *err);
