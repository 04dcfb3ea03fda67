/* Folds what a batch of updates sent for one tensor by index: sparse entries, and rows. The engine calls it
 * from its team's threads, one for each tensor. If the sums are paged, it touches one slice of them at a
 * time, and trims the pager in between. */
#pragma once

#include "kernels/fedavg/sweep.h"
#include "server/ingest/piece.h"

enum {
    FA_SCATTER_SCRATCH = FA_MAX_BATCH * FA_PIECE_SCRATCH
};

typedef struct {
    const fa_staged_update *updates[FA_MAX_SWEEP];
    const fa_part *parts[FA_MAX_SWEEP];
    size_t count;
    char *sum;     /* the tensor's first element */
    char *scratch; /* FA_SCATTER_SCRATCH bytes */
    void *workspace;
} fa_scatter;

/* Fails only if a staged file cannot be read. */
bool fa_scatter_run(const fa_scatter *scatter, fa_error *err);

/* Whether the update has a tensor that can share a sweep with other updates. Any thread may ask. */
bool fa_scatter_sweeps(const fa_staged_update *update);
