/* Under --aggregator external, the run does not combine a closed round's updates. An admin reads them and
 * submits a result, from which the external source makes the next version. These functions serve the admin's
 * calls, and any thread may call them. */
#pragma once

#include "server/run/run.h"

/* Identifies a closed round. A restart can open a round again, and it may then close with other updates. The
 * fingerprint, which the protocol calls `seal`, tells the two apart. */
typedef struct {
    uint64_t round, fingerprint;
} fa_external_round;

/* Fails if the run has any other rule. */
bool fa_run_check_external(const fa_run *run, fa_error *err);

/* Whether a round awaits a result. If so, it says which round, and how many updates that has. */
bool fa_run_awaits_result(fa_run *run, fa_external_round *closed, uint64_t *updates);

/* The update is valid only during the call, which must be quick, and must not call into the run. */
typedef void fa_buffered_user(void *context, const fa_staged_update *update);

/* Returns FA_PROCEED once `use` has seen that update, FA_WAIT while the round is yet to close, or FA_REFUSE.
 */
fa_round_verdict fa_run_show_buffered(fa_run *run, const fa_external_round *closed, uint64_t index,
                                      fa_buffered_user *use, void *context, fa_error *err);

/* These are like fa_run_precheck and fa_run_submit. A result gets position 1 once its version is published.
 */
fa_round_actions fa_run_precheck_result(fa_run *run, const fa_update_meta *meta, uint64_t fingerprint,
                                        bool knows_digest, fa_version **base, fa_error *err);
fa_round_actions fa_run_submit_result(fa_run *run, fa_staged_update *result, uint64_t fingerprint,
                                      fa_error *err);
