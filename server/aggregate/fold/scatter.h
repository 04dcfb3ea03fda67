/* Folds what a batch of updates sent for one tensor by index: sparse entries, and rows. The engine calls it
 * from its team's threads, one for each tensor. */
#pragma once

#include "server/ingest/piece.h"

typedef struct {
    const fa_staged_update *updates[FA_MAX_BATCH];
    const fa_part *parts[FA_MAX_BATCH];
    size_t count;
    char *sum;     /* the tensor's first element */
    char *scratch; /* FA_PIECE_SCRATCH bytes for each part */
    void *workspace;
} fa_scatter;

/* Fails only if a staged file cannot be read. */
bool fa_scatter_run(const fa_scatter *scatter, fa_error *err);
