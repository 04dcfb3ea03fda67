/* Sparse FedAvg. Nearly every entry misses the cache, so what counts is how many misses are in flight at
 * once, not the arithmetic: this asks for each place well before it gets there, and needs no particular
 * instructions. */
#include "kernels/element.h"
#include "kernels/fedavg/fedavg.h"

enum {
    ENTRIES_AHEAD = 64
};

FA_INLINE void add_term(fa_dtype sum, void *output, int64_t place, double term)
{
    fa_element_store(sum, output, (size_t)place, fa_element_load(sum, output, (size_t)place) + term);
}

FA_INLINE void scatter(const fa_fold_args *args, fa_dtype wire, fa_dtype index, fa_dtype sum)
{
    const void *indices = args->keys[0];
    const void *values = args->values[0];
    void *output = args->sum;
    size_t count = args->count;
    double weight = args->weights[0];
    const char *upcoming = args->upcoming;
    size_t step = args->upcoming_step;
    if (upcoming) {
        for (size_t entry = 0; entry < count; entry++) {
            __builtin_prefetch(upcoming + entry * step, 1, 2);
            add_term(sum, output, fa_index_load(index, indices, entry),
                     weight * fa_element_load(wire, values, entry));
        }
        return;
    }
    for (size_t entry = 0; entry < count; entry++) {
        size_t later = (size_t)fa_index_load(index, indices, fa_min(entry + ENTRIES_AHEAD, count - 1));
        __builtin_prefetch(fa_output_at(sum, output, later), 1, 2);
        add_term(sum, output, fa_index_load(index, indices, entry),
                 weight * fa_element_load(wire, values, entry));
    }
}

FA_INLINE void scatter_into_f64(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    scatter(&launch->fold, wire, index, FA_F64);
}

FA_INLINE void scatter_into_f32(const fa_launch *launch, fa_dtype wire, fa_dtype index)
{
    scatter(&launch->fold, wire, index, FA_F32);
}

FA_REGISTER_2(fa_sparse_f64_scatter, FA_OP_FEDAVG, FA_SPARSE_INTO_F64, FA_FLOATS_AND_INDICES, SIMD, ANY,
              fa_create_plain, scatter_into_f64);
FA_REGISTER_2(fa_sparse_f32_scatter, FA_OP_FEDAVG, FA_SPARSE_INTO_F32, FA_FLOATS_AND_INDICES, SIMD, ANY,
              fa_create_plain, scatter_into_f32);
