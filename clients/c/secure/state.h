/* What a client keeps for secure aggregation: its own limits, its record, and what it has learnt of the run.
 * The client owns it, and only the thread that is using the client may call these functions. */
#pragma once

#include "clients/c/client.h"
#include "clients/c/peers.h"
#include "clients/c/secure/record.h"
#include "secure/site.h"

struct fa_secure_state {
    bool is_required; /* the client never sends an unmasked update */
    bool is_pinned, sends_metrics;
    fa_peers peers;
    fa_site_limits limits;
    fa_site_record record;

    fa_run_id run; /* the last that a status or a task described */
    bool run_is_secure;

    /* At a pinned site: the last version that was pulled whole, and its hash before the caller got it. */
    fa_run_id pulled_run;
    uint64_t pulled_version;
    fa_sha256 pulled_hash;
};

/* Checks the options, and reads the peers. */
fa_secure_state *fa_secure_state_create(const fa_client_options *options, const fa_client_route *route,
                                        fa_error *err);
void fa_secure_state_free(fa_secure_state *state); /* accepts NULL */

/* The client calls these with each status, each task to train or resend, and each whole pull. A task fails
 * with FA_UNSAFE if it is for a plain round, and the client requires secure aggregation. */
void fa_secure_note_status(fa_secure_state *state, const Fedagg__V1__Status *status);
bool fa_secure_note_task(fa_secure_state *state, const Fedagg__V1__Task *task, fa_error *err);
bool fa_secure_note_pull(fa_secure_state *state, const fa_fetched *fetched, fa_error *err);

/* Whether an update for the run that was last described is to be masked. */
static inline bool fa_secure_masks(const fa_secure_state *state)
{
    return state->is_required || state->run_is_secure;
}

/* Finds whether an update for that run is to be masked. It asks the server only if the client does not know.
 */
bool fa_client_must_mask(fa_client *client, const char *run_id, bool *must, fa_error *err);
