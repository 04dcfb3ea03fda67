/* Under --aggregator external a closed round is referred to an admin, who reads its updates and sends a
 * ruling: the tensors of the next version. Any thread may call these. */
#pragma once

#include "server/run/run.h"

/* Names a closed round. A restart can open a round again, and it may then close with other updates: the seal
 * tells the two apart. */
typedef struct {
    uint64_t round, seal;
} fa_external_round;

/* Refuses a run under any other rule. */
bool fa_run_check_refers(const fa_run *run, fa_error *err);

/* Whether a round awaits a ruling, and if so which, with how many updates. */
bool fa_run_referred(fa_run *run, fa_external_round *docket, uint64_t *updates);

/* The update is valid only during `use`, which must be quick, and must not call into the run. */
typedef void fa_buffered_user(void *context, const fa_staged_update *update);

/* Gives FA_PROCEED once it has shown that update, FA_HOLD while the round is yet to close, or FA_REFUSE. */
fa_verdict fa_run_show_buffered(fa_run *run, const fa_external_round *docket, uint64_t index,
                                fa_buffered_user *use, void *context, fa_error *err);

/* As fa_run_precheck and fa_run_submit. A ruling gets its position, 1, once its version has been published.
 */
fa_actions fa_run_precheck_result(fa_run *run, const fa_update_meta *meta, uint64_t seal, bool knows_digest,
                                  fa_version **base, fa_error *err);
fa_actions fa_run_submit_result(fa_run *run, fa_staged_update *result, uint64_t seal, fa_error *err);
