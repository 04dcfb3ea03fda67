/* Rescale, a word at a time: the reference, and the tail of the SIMD kernels. */
#pragma once

#include "kernels/element.h"
#include "kernels/rescale/rescale.h"

FA_INLINE int64_t fa_signed_word(const fa_rescale_args *args, size_t index, fa_dtype word)
{
    int64_t value =
        word == FA_U32 ? ((const int32_t *)args->words)[index] : ((const int64_t *)args->words)[index];
    int64_t quarter = INT64_C(1) << (word == FA_U32 ? 30 : 62);
    int64_t nearest = value > quarter ? quarter : value < -quarter ? -quarter : value;
    return args->reflects ? nearest - (value - nearest) : value;
}

FA_INLINE void fa_rescale_from(const fa_rescale_args *args, size_t start, fa_dtype word, fa_dtype sum)
{
    for (size_t i = start; i < args->count; i++) {
        double term =
            fa_clamp((double)fa_signed_word(args, i, word) * args->value, -args->limit, args->limit);
        fa_element_store(sum, args->sum, i,
                         args->overwrite ? term : term + fa_element_load(sum, args->sum, i));
    }
}
