/* Folds several sparse updates whose indices ascend, in one sweep along the sum.
 *
 * One after another, each would fetch its own cache lines from memory. Here they take short turns over the
 * same stretch, so a line that several of them touch is fetched once. Each element still gets its terms in
 * the order of the updates, so the bits are the same. */
#pragma once

#include "fedagg/kernel.h"

enum {
    FA_SWEEP_TURN = 1024 /* entries; the lines of a whole batch's turns fit in a second-level cache */
};

/* The entries of one update that are at hand and still to be folded. */
typedef struct {
    const fa_kernel *kernel;
    fa_dtype index_dtype, value_dtype;
    const char *indices, *values;
    size_t count;
    double weight;
} fa_entries;

/* Takes entries from the front of each in the batch, until one that had some has none. The caller may then
 * give that one its next entries. Returns false if none had any. */
bool fa_entries_sweep(fa_entries *batch, size_t count, void *sum, void *workspace);
