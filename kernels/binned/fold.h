/* FedAvg into binned sums. This has its params-infos, and the scalar code that is also the tail of the SIMD
 * kernels.
 *
 * A term is a weight times a value, rounded to f64 and never fused with what follows. In a block the weight
 * is first multiplied by the scale. Every kernel does just that, and so they all give the same bits. */
#pragma once

#include "kernels/binned/binned.h"
#include "kernels/fedavg/fedavg.h"

#define FA_DENSE_INTO_BINNED(wire) FA_DENSE_FOLD(wire, FA_BINNED)
#define FA_BLOCKS_INTO_BINNED(wire) FA_BLOCKS_FOLD(wire, FA_BINNED)
#define FA_SPARSE_INTO_BINNED(wire, index) FA_INDEXED_FOLD(FA_SPARSE, wire, index, FA_BINNED)
#define FA_ROWS_INTO_BINNED(wire, index) FA_INDEXED_FOLD(FA_ROWS, wire, index, FA_BINNED)

#define FA_FLOATS_AND_SMALL_INTEGERS(X, ...) FA_FLOATS(X, __VA_ARGS__) FA_SMALL_INTEGERS(X, __VA_ARGS__)

/* Values that lie side by side in each update of a batch, and their sums. */
typedef struct {
    const void *const *values;
    const double *weights;
    size_t batch;
    fa_binned *sums;
    bool overwrite;
} fa_binned_run;

FA_INLINE fa_binned_run fa_binned_run_of(const fa_fold_args *args, const double *weights)
{
    return (fa_binned_run){args->values, weights, args->batch, args->sum, args->overwrite};
}

FA_INLINE void fa_binned_weigh_block(const fa_fold_args *args, size_t block, double *weights)
{
    for (size_t k = 0; k < args->batch; k++) {
        weights[k] = args->weights[k] * fa_element_load(FA_F32, args->keys[k], block);
    }
}

FA_INLINE fa_binned *fa_binned_row(const fa_fold_args *args, size_t entry, fa_dtype index)
{
    return (fa_binned *)args->sum + (size_t)fa_index_load(index, args->keys[0], entry) * args->stride;
}

FA_INLINE void fa_binned_fold_singly(fa_binned_run run, size_t at, size_t end, fa_dtype wire)
{
    for (; at < end; at++) {
        fa_binned sum = run.overwrite ? (fa_binned){0} : run.sums[at];
        for (size_t k = 0; k < run.batch; k++) {
            fa_binned_add(&sum, run.weights[k] * fa_element_load(wire, run.values[k], at));
        }
        run.sums[at] = sum;
    }
}
