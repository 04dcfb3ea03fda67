/* Sparse FedAvg into binned sums, which prefetches as kernels/fedavg/scatter.c does. */
#include "kernels/binned/fold.h"

enum {
    ENTRIES_AHEAD = 32
};

FA_INLINE void scatter(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    const void *indices = launch->fold.keys[0];
    const void *values = launch->fold.values[0];
    fa_binned *sums = launch->fold.sum;
    size_t count = launch->fold.count;
    double weight = launch->fold.weights[0];
    const char *upcoming = launch->fold.upcoming;
    size_t step = launch->fold.upcoming_step;
    for (size_t entry = 0; entry < count; entry++) {
        if (upcoming) {
            __builtin_prefetch(upcoming + entry * step, 1, 2);
        } else {
            const fa_binned *later =
                sums + fa_index_load(index, indices, fa_min(entry + ENTRIES_AHEAD, count - 1));
            __builtin_prefetch(&later->high, 1, 2);
            __builtin_prefetch(&later->low, 1, 2); /* one sum in four lies across two lines */
        }
        fa_binned_add(sums + fa_index_load(index, indices, entry),
                      weight * fa_element_load(wire, values, entry));
    }
}

FA_REGISTER_2(fa_binned_sparse_scatter, FA_OP_FEDAVG, FA_SPARSE_INTO_BINNED, FA_FLOATS_AND_INDICES, SIMD, ANY,
              fa_create_plain, scatter);
