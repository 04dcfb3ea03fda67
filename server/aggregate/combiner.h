/* From a round's updates to the next version's values. It belongs to the fold worker.
 *
 *     weigh -> fold, or shelve -> the rule's close -> noise -> the mean, or the optimiser's step */
#pragma once

#include "server/aggregate/fold/engine.h"
#include "server/aggregate/fold/rebase.h"
#include "server/aggregate/norm_meter.h"
#include "server/aggregate/optimizer/optimizer.h"
#include "server/aggregate/outliers.h"
#include "server/aggregate/rules/rule.h"
#include "server/aggregate/rules/update_buffer.h"

/* The local steps of a round's updates, for their weighted mean. */
typedef struct {
    fa_exact sum, weight;
} fa_step_sums;

struct fa_combiner {
    const fa_aggregate_options *options;
    const fa_state *state;
    const fa_schema *schema; /* its values are the round's model, until fa_combiner_finish */
    const fa_rule *rule;
    fa_aggregate aggregate;
    fa_engine *engine;
    fa_optimizer *optimizer;
    fa_rebaser *rebaser; /* under --mode async */
    fa_update_buffer update_buffer;
    fa_norm_meter *norm_meter;         /* if updates are clipped, or measured to find outliers */
    fa_norm_meter *control_norm_meter; /* if they are clipped, and have control variates */
    fa_outliers *outliers;
    uint64_t clipped; /* of the round's updates */
    fa_step_sums steps;
    bool closed; /* the rule has had its say in this round */
    bool noised;
};

/* For the round after `version`. It changes no file. Close it even if this fails. */
bool fa_combiner_open(fa_combiner *combiner, const fa_aggregate_options *options, const fa_state *state,
                      const fa_schema *schema, uint64_t version, fa_error *err);
void fa_combiner_close(fa_combiner *combiner); /* accepts a zeroed one */

/* Weighs up to FA_MAX_BATCH updates, and folds them unless the rule shelves. After a failure the sums are of
 * no use. */
bool fa_combiner_add(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err);

/* Takes an update that has been added, even if it fails. `file` is the caller's, to remove once the round can
 * do without it. */
bool fa_combiner_retire(fa_combiner *combiner, fa_staged_update *update, fa_payload_file *file,
                        fa_error *err);

/* Turns the schema's values into those of `version`, and brings the notes of the tensors that change up to
 * it. If it fails the values are as they were, and it may be called again. */
bool fa_combiner_finish(fa_combiner *combiner, const fa_tally *tally, uint64_t version,
                        fa_tensor_notes *notes, fa_error *err);

/* The same from `sums` instead of its own, which stay as they are. Each call needs fresh sums. */
bool fa_combiner_finish_merged(fa_combiner *combiner, fa_aggregate *sums, const fa_tally *tally,
                               uint64_t version, fa_tensor_notes *notes, fa_error *err);

/* Once that version has been published. */
void fa_combiner_begin_round(fa_combiner *combiner);
