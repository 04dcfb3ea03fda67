/* A batch of stored updates on its way into the round's result: it is folded, its cost is charged to its
 * pushes, and it is retired. A round's last batch may wait for the closing pass, which folds it without
 * writing the sums.
 *
 * A batch owns its updates until it is retired. Only the fold worker may call these functions. A staged file
 * that cannot be read stops the daemon. */
#pragma once

#include "server/aggregate/closing_pass.h"
#include "server/run/run.h"

typedef struct {
    fa_staged_update *updates[FA_MAX_SWEEP];
    size_t count;
    fa_shared_work work; /* What the batch has cost so far. */
    bool is_deferred;    /* It waits for the closing pass. */
} fa_batch;

/* Adds the batch to the sums. */
void fa_batch_fold(fa_run *run, fa_batch *batch);
/* Weighs a batch for which fa_combiner_can_defer holds, and leaves the rest to fa_batch_finish_round. */
void fa_batch_defer(fa_run *run, fa_batch *batch);
/* Calls fa_combiner_finish for the run's own sums. `last` is the batch that was deferred, or an empty one. */
bool fa_batch_finish_round(fa_run *run, fa_batch *last, fa_closing_target *target, fa_error *err);

/* Frees the updates, and empties the batch. Their files go too, unless the round still needs them. */
void fa_batch_retire(fa_run *run, fa_batch *batch, bool is_published);
