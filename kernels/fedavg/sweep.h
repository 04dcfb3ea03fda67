/* Folds several sparse updates whose indices ascend, in one sweep along the sum.
 *
 * One after another, each would fetch its own cache lines from memory. Here they take short turns over the
 * same stretch, so a line that several of them touch is fetched once. Where they touch most lines, the next
 * stretch is prefetched whole and in order, which memory delivers faster than scattered lines. Each element
 * still gets its terms in the order of the updates, so the bits are the same. Any thread may sweep arrays
 * that it owns. */
#pragma once

#include "fedagg/kernel.h"

enum {
    /* Updates in one sweep. A sweep costs about one pass over the sum however many take part, and sparse
     * updates are small, so it takes more of them than a dense launch does. */
    FA_MAX_SWEEP = 2 * FA_MAX_BATCH,
    FA_SWEEP_TURN = 1024, /* entries; the lines of a whole batch's turns fit in a second-level cache */
};

/* The entries of one update that are at hand and still to be folded. */
typedef struct {
    const fa_kernel *kernel;
    fa_dtype index_dtype, value_dtype;
    const char *indices, *values;
    size_t count;
    double weight;
} fa_entries;

typedef struct {
    fa_entries batch[FA_MAX_SWEEP];
    size_t count;
    char *sum; /* the tensor's first element */
    fa_dtype sum_dtype;
    uint64_t span; /* one call touches no more than this many adjacent elements; 0 means any number */
    void *workspace;
} fa_sparse_sweep;

/* Takes entries from the front of each in the batch, until the span is covered or one that had some has none.
 * The caller may then give that one its next entries. Returns false if none had any. */
bool fa_sparse_sweep_advance(fa_sparse_sweep *sweep);
