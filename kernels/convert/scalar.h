/* Convert, an element at a time: the reference, and the tail of the SIMD kernels. */
#pragma once

#include "kernels/convert/convert.h"
#include "kernels/element.h"

FA_INLINE void fa_convert_from(const fa_convert_args *args, size_t start, fa_dtype wire, bool in_blocks,
                               fa_dtype row)
{
    for (size_t i = start; i < args->count; i++) {
        double value = fa_element_load(wire, args->values, i);
        if (in_blocks) {
            value *= fa_element_load(FA_F32, args->scales, i / args->block);
        }
        value *= args->scale;
        if (args->share != 0) {
            value += args->share * args->base[i];
        }
        fa_element_store(row, args->row, i, fa_clamp(value, -args->limit, args->limit));
    }
}
