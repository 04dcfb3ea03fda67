/* Combines a round's updates into the next version's values, in these steps:
 *
 *     weigh -> fold, or buffer -> the rule's finish -> noise -> the closing pass
 *
 * One thread at a time may use a combiner: the fold worker, or the thread to which that has handed the closed
 * round. That thread may read the fields, but only these functions assign to them. */
#pragma once

#include "server/aggregate/closing_pass.h"
#include "server/aggregate/fold/norm_meter.h"
#include "server/aggregate/fold/rebase.h"
#include "server/aggregate/outliers.h"
#include "server/aggregate/rules/masked.h"
#include "server/aggregate/rules/rule.h"

typedef struct {
    const fa_aggregate_options *options;
    const fa_schema *schema; /* its values are the round's model, until fa_combiner_finish */
    const fa_rule *rule;
    fa_rule_context context;
    fa_aggregate aggregate;
    fa_engine *engine;
    fa_optimizer *optimizer;
    fa_closing_pass *closing_pass;
    fa_rebaser *rebaser; /* under --mode async */
    fa_update_buffer update_buffer;
    fa_norm_meter *norm_meter; /* if updates are clipped, or measured to find outliers */
    fa_outliers *outliers;
    uint64_t clipped;           /* how many of the round's updates were clipped */
    bool rule_finished, noised; /* steps that another call of fa_combiner_finish must not repeat */
} fa_combiner;

/* Returns what the options do to a client's weight and metrics, for the round's tally and for evaluations. */
fa_guards fa_guards_of(const fa_aggregate_options *options);

/* Whether an update may be read whole more than once. */
bool fa_rereads_updates(const fa_aggregate_options *options);

/* Gets ready for the round after `version`. It changes no file. Close it even if this fails. */
bool fa_combiner_open(fa_combiner *combiner, const fa_aggregate_options *options, const fa_state *state,
                      const fa_schema *schema, uint64_t version, fa_error *err);
void fa_combiner_close(fa_combiner *combiner); /* accepts a zeroed one */

/* After a checkpoint has been loaded into the aggregate, this says how many of its updates were clipped. */
void fa_combiner_restore_clipped(fa_combiner *combiner, uint64_t clipped);
/* Shows the rule an update that is not added here, because a checkpoint or another replica has folded it. */
void fa_combiner_count(fa_combiner *combiner, const fa_update_meta *meta);
/* Has the rule forget the updates that it has seen, so that they can be counted afresh. The sums stay. */
void fa_combiner_forget_counts(fa_combiner *combiner);

/* Weighs up to FA_MAX_SWEEP updates, and folds them unless the rule buffers them. After a failure the sums
 * are of no use. */
bool fa_combiner_add(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err);

/* Whether a step between the fold and the closing pass needs the whole sums. */
bool fa_needs_whole_sums(const fa_aggregate_options *options);
/* Whether the closing pass could fold that batch, if it is the round's last. */
bool fa_combiner_can_defer(const fa_combiner *combiner, fa_staged_update *const *batch, size_t count);
/* Takes the place of fa_combiner_add for such a batch, which it borrows until fa_combiner_finish. */
bool fa_combiner_defer(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err);

/* Takes an update that has been added, even if it fails. `file` is the caller's, to remove once the round can
 * do without it. */
bool fa_combiner_retire(fa_combiner *combiner, fa_staged_update *update, fa_payload_file *file,
                        fa_error *err);

/* Under --secure-aggregation, once all of the round's updates have been retired: adds these groups to the
 * sums, and ignores any other update. After a failure the sums are of no use. */
bool fa_combiner_unmask(fa_combiner *combiner, const fa_unmasked_group *groups, size_t count, fa_error *err);

/* Turns the schema's values into those of the target. If it fails with a deferred batch, the combiner and the
 * values are of no use. After any other failure the values are as they were, and it may be called again. */
bool fa_combiner_finish(fa_combiner *combiner, const fa_tally *tally, fa_closing_target *target,
                        fa_error *err);

/* The same from `sums` instead of its own, which stay as they are. Each call needs fresh sums. */
bool fa_combiner_finish_merged(fa_combiner *combiner, fa_aggregate *sums, const fa_tally *tally,
                               fa_closing_target *target, fa_error *err);

/* Empties the combiner for the next round. Call it once the version has been published. */
void fa_combiner_begin_round(fa_combiner *combiner);
