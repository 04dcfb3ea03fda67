/* The one pass over the model that turns a closed round into its version. Each tile goes through these stages
 * while it is in the CPU's cache, and skips those that do not apply:
 *
 *     fold the last batch -> collapse binned sums -> the mean, or the optimiser's step -> quantise
 *     -> digest and write
 *
 * The pass borrows the engine and the optimiser, and runs on the engine's team. Only the thread that has
 * those may call it. */
#pragma once

#include "server/aggregate/optimizer/optimizer.h"
#include "server/store/version_writer.h"

typedef struct fa_closing_pass fa_closing_pass;

/* The version that a pass makes. The caller owns all of this. */
typedef struct {
    uint64_t number;
    fa_tensor_notes *notes;    /* The pass brings those of each tensor that changes up to `number`. */
    fa_version_writer *writer; /* It is told of the values as they become final. It may be NULL. */
    double fold_share;         /* The pass sets this to the part of its time that the last batch took. */
} fa_closing_target;

fa_closing_pass *fa_closing_pass_create(fa_aggregate *aggregate, fa_engine *engine, fa_optimizer *optimizer,
                                        fa_error *err);
void fa_closing_pass_free(fa_closing_pass *pass); /* accepts NULL */

/* Turns the schema's values into the version's. It fails only if a staged file of the engine's deferred batch
 * cannot be read. The values and the optimiser's state are then of no use. */
bool fa_closing_pass_run(fa_closing_pass *pass, fa_closing_target *target, fa_error *err);
