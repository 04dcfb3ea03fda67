/* MaskedSum, a word at a time: the reference, and the tail of the SIMD kernels. */
#pragma once

#include "kernels/element.h"
#include "kernels/masked_sum/masked_sum.h"

FA_INLINE void fa_masked_sum_from(const fa_masked_sum_args *args, size_t start, fa_dtype word)
{
    for (size_t i = start; i < args->count; i++) {
        if (word == FA_U32) {
            uint32_t term = ((const uint32_t *)args->words)[i];
            ((uint32_t *)args->sum)[i] += args->subtract ? -term : term;
        } else {
            uint64_t term = ((const uint64_t *)args->words)[i];
            ((uint64_t *)args->sum)[i] += args->subtract ? -term : term;
        }
    }
}
