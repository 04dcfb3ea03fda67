/* Merge, an element at a time: the reference, and the tail of the SIMD kernels. */
#pragma once

#include "kernels/binned/binned.h"
#include "kernels/exact.h"
#include "kernels/merge/merge.h"

FA_INLINE void fa_merge_from(const fa_merge_args *args, size_t start, fa_dtype dtype)
{
    for (size_t i = start; i < args->count; i++) {
        const void *other = fa_input_at(dtype, args->other, i);
        void *sum = fa_output_at(dtype, args->sum, i);
        if (dtype == FA_BINNED) {
            fa_binned_merge(sum, *(const fa_binned *)other);
        } else if (dtype == FA_EXACT) {
            *(fa_exact *)sum = fa_exact_add(*(fa_exact *)sum, *(const fa_exact *)other);
        } else {
            fa_element_store(dtype, sum, 0,
                             fa_element_load(dtype, sum, 0) + fa_element_load(dtype, other, 0));
        }
    }
}
