/* MaskedSum in registers as wide as those of kernels/simd/vector.h. Include it after an instruction set's
 * header. */
#pragma once

#include "kernels/masked_sum/scalar.h"
#include "kernels/simd/vector.h"

typedef uint32_t narrow_words __attribute__((vector_size(sizeof(fa_bits)), aligned(4), may_alias));
typedef uint64_t wide_words __attribute__((vector_size(sizeof(fa_bits)), aligned(8), may_alias));

/* With `sign` all ones, (x ^ sign) - sign is -x. With `sign` zero, it is x. */
FA_SIMD void add_word_vectors(const fa_launch *launch, fa_dtype word)
{
    const fa_masked_sum_args args = *launch->masked_sum;
    uint64_t sign = args.subtract ? UINT64_MAX : 0;
    size_t lanes = sizeof(fa_bits) / fa_element_size(word);
    size_t vectors = args.count / lanes;
#pragma GCC unroll 4
    for (size_t i = 0; i < vectors; i++) {
        if (word == FA_U32) {
            ((narrow_words *)args.sum)[i] +=
                (((const narrow_words *)args.words)[i] ^ (uint32_t)sign) - (uint32_t)sign;
        } else {
            ((wide_words *)args.sum)[i] += (((const wide_words *)args.words)[i] ^ sign) - sign;
        }
    }
    fa_masked_sum_from(&args, args.count - args.count % lanes, word);
}

FA_REGISTER_SIMD_1(fa_masked_sum, FA_OP_MASKED_SUM, FA_MASKED_SUM_PARAMS, FA_WORDS, add_word_vectors);
