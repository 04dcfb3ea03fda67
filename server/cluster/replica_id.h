/* STATE/replica.json, which makes a state directory a replica's. A replica is its disk: wherever that is
 * mounted, it has the same id, and so the same claims. */
#pragma once

#include "server/store/state.h"

typedef struct {
    fa_digest_text id;
    /* Until it has joined, a run in the directory is only a candidate, which may lose to another replica's.
     */
    bool has_joined;
} fa_badge;

/* Refuses a replica's directory for a daemon on its own, and the other way round. */
bool fa_badge_check(const char *state_dir, bool is_replica, fa_error *err);
/* Makes one if there is none. */
bool fa_badge_open(fa_badge *badge, const fa_state *state, fa_error *err);
bool fa_badge_note_joined(fa_badge *badge, const fa_state *state, fa_error *err);
