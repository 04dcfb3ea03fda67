/* Rescale over the operations of kernels/simd/vector.h, for 32-bit words, which f64 holds exactly. Include it
 * after an instruction set's header. */
#pragma once

#include "kernels/rescale/scalar.h"
#include "kernels/simd/vector.h"

FA_SIMD void rescale_vectors(const fa_launch *launch, fa_dtype word, fa_dtype sum)
{
    const fa_rescale_args args = *launch->rescale; /* a copy, which no store can alias */
    size_t i = 0;
    for (; i + FA_LANES <= args.count; i += FA_LANES) {
        fa_vector term = fa_vector_load(FA_I32, fa_input_at(word, args.words, i));
        if (args.reflects) {
            fa_vector nearest = fa_vector_clamp(term, 0x1p30);
            term = fa_vector_multiply_add(term, fa_vector_splat(-1), fa_vector_add(nearest, nearest));
        }
        term = fa_vector_clamp(fa_vector_multiply(term, fa_vector_splat(args.value)), args.limit);
        void *to = fa_output_at(sum, args.sum, i);
        fa_vector_store(sum, to, args.overwrite ? term : fa_vector_add(term, fa_vector_load(sum, to)));
    }
    fa_rescale_from(&args, i, word, sum);
}

FA_REGISTER_SIMD_2(fa_rescale, FA_OP_RESCALE, FA_RESCALE_PARAMS, FA_NARROW_WORDS_AND_SUMS, rescale_vectors);
