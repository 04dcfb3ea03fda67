/* Merge over the operations of kernels/binned/lanes.h. Include it after an instruction set's header. */
#pragma once

#include "kernels/binned/lanes.h"
#include "kernels/merge/scalar.h"

enum {
    MERGE_AHEAD = 2048 /* bytes */
};

/* Levels are in the order of the f64 that have their bits. */
FA_SIMD fa_bins merge_bins(fa_bins a, fa_bins b)
{
    fa_words level =
        (fa_words)fa_reals_max((fa_reals)(a.low & FA_BINNED_LEVEL), (fa_reals)(b.low & FA_BINNED_LEVEL));
    a = fa_bins_raise(a, level);
    b = fa_bins_raise(b, level);
    return (fa_bins){a.high + b.high, a.middle + b.middle,
                     ((a.low + b.low) & FA_BINNED_COUNT) | ((a.low | b.low) & ~FA_BINNED_COUNT)};
}

FA_SIMD void merge(const fa_launch *launch, fa_dtype dtype)
{
    const fa_merge_args args = *launch->merge;
    size_t at = 0;
    for (; at + FA_LANES <= args.count; at += FA_LANES) {
        const void *other = fa_input_at(dtype, args.other, at);
        void *sum = fa_output_at(dtype, args.sum, at);
        fa_prefetch(other, MERGE_AHEAD, FA_LANES * fa_element_size(dtype));
        fa_prefetch(sum, MERGE_AHEAD, FA_LANES * fa_element_size(dtype));
        if (dtype == FA_BINNED) {
            fa_bins_store(sum, merge_bins(fa_bins_load(sum), fa_bins_load(other)), false);
        } else {
            fa_vector_store(dtype, sum,
                            fa_vector_add(fa_vector_load(dtype, sum), fa_vector_load(dtype, other)));
        }
    }
    fa_merge_from(&args, at, dtype);
}

FA_REGISTER_SIMD_1(fa_merge, FA_OP_MERGE, FA_MERGE_PARAMS, FA_SUMS_AND_BINNED, merge);
