/* Runs kernels over whole models, split by range across a team of threads. The engine owns its team and
 * borrows the aggregate. Only one thread at a time may call it. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/base/team.h"
#include "server/ingest/piece.h"

enum {
    /* For each thread: a piece of each update in a batch, and a kernel's workspace. */
    FA_ENGINE_SCRATCH = FA_MAX_BATCH * FA_PIECE_SCRATCH + FA_MAX_WORKSPACE,
};

typedef struct fa_engine fa_engine;

fa_engine *fa_engine_create(fa_aggregate *aggregate, size_t threads, fa_error *err);
void fa_engine_free(fa_engine *engine); /* accepts NULL */

/* Folds up to FA_MAX_BATCH updates in one pass over the sums. It fails only if a staged file cannot be read,
 * and the sums are then of no use. */
bool fa_engine_fold(fa_engine *engine, fa_staged_update *const *batch, size_t count, fa_error *err);
/* Empties the sums, and then folds any number of updates. After a failure it may be called again. */
bool fa_engine_fold_afresh(fa_engine *engine, fa_staged_update *const *updates, size_t count, fa_error *err);

/* Turns the schema's values into the mean, and brings the notes of each tensor that has a sum up to
 * `version`. */
void fa_engine_finish(fa_engine *engine, uint64_t version, fa_tensor_notes *notes);

/* Returns the team, for other passes over the model. Each member has FA_ENGINE_SCRATCH bytes of scratch. */
fa_team *fa_engine_team(const fa_engine *engine);

/* Returns the CPU time of the calling thread and its helpers so far, in nanoseconds. */
uint64_t fa_engine_cpu(const fa_engine *engine);
