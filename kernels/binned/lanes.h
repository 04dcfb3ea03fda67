/* FA_LANES binned sums at once, step for step as in binned.h. Include it after an instruction set's header.
 *
 * In memory a sum's three words lie together, so that a sparse entry costs one cache miss. In registers each
 * kind of word has its own vector. Operators do all but the six things declared below, which each
 * instruction set's file in this folder defines. */
#pragma once

#include "kernels/binned/binned.h"
#include "kernels/simd/vector.h"

typedef double fa_reals __attribute__((vector_size(FA_LANES * sizeof(double))));
typedef uint64_t fa_words __attribute__((vector_size(FA_LANES * sizeof(uint64_t))));
typedef uint32_t fa_half_words __attribute__((vector_size(sizeof(fa_words))));

typedef struct {
    fa_words high, middle, low;
} fa_bins;

FA_SIMD fa_reals fa_reals_max(fa_reals a, fa_reals b);
FA_SIMD fa_half_words fa_half_words_max(fa_half_words a, fa_half_words b);
FA_SIMD fa_words fa_words_if_equal(fa_words a, uint64_t b, fa_words then, fa_words otherwise);
FA_SIMD bool fa_words_any(fa_words a); /* whether any bit is set */
FA_SIMD fa_bins fa_bins_load(const fa_binned *sums);
/* To be streamed, they are aligned to a vector. */
FA_SIMD void fa_bins_store(fa_binned *sums, fa_bins bins, bool stream);

typedef union {
    fa_vector vector;
    fa_reals reals;
} fa_lanes;

FA_SIMD fa_reals fa_reals_splat(double value)
{
    return (fa_lanes){fa_vector_splat(value)}.reals;
}

FA_SIMD void fa_vector_put(void *address, fa_vector value, bool stream)
{
    if (stream) {
        fa_vector_stream(address, value);
    } else {
        fa_vector_store(FA_F64, address, value);
    }
}

FA_SIMD fa_bins fa_bins_raise(fa_bins sum, fa_words level)
{
    fa_words rise = level - (sum.low & FA_BINNED_LEVEL);
    fa_words zero = {0};
    fa_words low = fa_words_if_equal(rise, 2 * FA_BINNED_STEP, sum.high, zero);
    low = fa_words_if_equal(rise, 0, sum.low, fa_words_if_equal(rise, FA_BINNED_STEP, sum.middle, low));
    return (fa_bins){
        fa_words_if_equal(rise, 0, sum.high, zero),
        fa_words_if_equal(rise, 0, sum.middle, fa_words_if_equal(rise, FA_BINNED_STEP, sum.high, zero)),
        (low & FA_BINNED_COUNT) | level | (sum.low & FA_BINNED_TOUCHED)};
}
