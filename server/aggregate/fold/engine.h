/* Runs kernels over whole models, split by range across a team of threads. The engine owns its team and
 * borrows the aggregate. Only one thread at a time may call it. */
#pragma once

#include "kernels/exact.h"
#include "kernels/fedavg/sweep.h"
#include "server/aggregate/fold/aggregate.h"
#include "server/base/team.h"
#include "server/ingest/piece.h"

enum {
    FA_PIECE_SUM_BYTES = FA_PIECE_VALUES * sizeof(fa_exact), /* of the widest type of sum */
    /* For each thread: a piece of each update in a launch, a kernel's workspace, and a piece of the sums. */
    FA_ENGINE_SCRATCH = FA_MAX_BATCH * FA_PIECE_SCRATCH + FA_MAX_WORKSPACE + FA_PIECE_SUM_BYTES,
};

static inline void *fa_engine_workspace(void *scratch)
{
    return (char *)scratch + FA_MAX_BATCH * FA_PIECE_SCRATCH;
}

typedef struct fa_engine fa_engine;

fa_engine *fa_engine_create(fa_aggregate *aggregate, size_t threads, fa_error *err);
void fa_engine_free(fa_engine *engine); /* accepts NULL */

/* Folds up to FA_MAX_SWEEP updates in one pass over the sums. It fails only if a staged file cannot be read,
 * and the sums are then of no use. */
bool fa_engine_fold(fa_engine *engine, fa_staged_update *const *batch, size_t count, fa_error *err);
/* Empties the sums, and then folds any number of updates. After a failure it may be called again. */
bool fa_engine_fold_afresh(fa_engine *engine, fa_staged_update *const *updates, size_t count, fa_error *err);

/* ---- For the closing pass, which reads the sums as they would be after one more batch */

/* Whether the batch can be folded one piece at a time. Tensors that are sent by index cannot. */
bool fa_engine_can_defer(fa_staged_update *const *batch, size_t count);
/* Adds such a batch to the totals, but not to the sums. The engine borrows the batch until
 * fa_engine_drop_batch, and takes no other meanwhile. It fails as fa_engine_fold does. */
bool fa_engine_defer(fa_engine *engine, fa_staged_update *const *batch, size_t count, fa_error *err);
void fa_engine_drop_batch(fa_engine *engine);

/* The team's members may call the next two at once. This says whether a tensor has a sum, in the aggregate or
 * in the deferred batch. */
bool fa_engine_has_sum(const fa_engine *engine, size_t tensor);
/* Returns the sums of the piece that begins at element `first`, in the entry's sum_dtype. They include the
 * deferred batch, and are zeros if the tensor has no sum. They may be in the member's `scratch`; the
 * aggregate never changes. Returns NULL if a staged file cannot be read. */
const void *fa_engine_final_sums(const fa_engine *engine, size_t tensor, uint64_t first, void *scratch,
                                 fa_error *err);

/* ---- The team */

/* Returns the team, for other passes over the model. Each member has FA_ENGINE_SCRATCH bytes of scratch. */
fa_team *fa_engine_team(const fa_engine *engine);

/* Returns the CPU time of the calling thread and its helpers so far, in nanoseconds. */
uint64_t fa_engine_cpu(const fa_engine *engine);
