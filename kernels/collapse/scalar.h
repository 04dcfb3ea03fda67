/* Collapse, an element at a time: the reference, and the tail of the SIMD kernels. */
#pragma once

#include "kernels/binned/binned.h"
#include "kernels/collapse/collapse.h"

/* It copies, since the same memory may be seen as both types. */
FA_INLINE void fa_collapse_from(const fa_collapse_args *args, size_t start)
{
    for (size_t i = start; i < args->count; i++) {
        fa_binned sum;
        memcpy(&sum, &args->binned[i], sizeof sum);
        fa_element_store(FA_F64, args->sum, i, fa_binned_value(sum));
    }
}
