/* The kernels for binned sums, and Merge, on AVX2. */
#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

#include "kernels/binned/simd.h"
#include "kernels/collapse/simd.h"
#include "kernels/merge/simd.h"

FA_SIMD fa_reals fa_reals_max(fa_reals a, fa_reals b)
{
    return _mm256_max_pd(a, b);
}

FA_SIMD fa_half_words fa_half_words_max(fa_half_words a, fa_half_words b)
{
    return (fa_half_words)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

FA_SIMD fa_words fa_words_if_equal(fa_words a, uint64_t b, fa_words then, fa_words otherwise)
{
    fa_words equal = (fa_words)(a == b);
    return (then & equal) | (otherwise & ~equal);
}

FA_SIMD bool fa_words_any(fa_words a)
{
    return !_mm256_testz_si256((__m256i)a, (__m256i)a);
}

/* Each half of a register takes two sums, which are three pairs of words: h0 m0, l0 h1, m1 l1. */
FA_SIMD fa_bins fa_bins_load(const fa_binned *sums)
{
    const double *words = (const void *)sums;
    __m256d first = _mm256_loadu2_m128d(words + 6, words);
    __m256d second = _mm256_loadu2_m128d(words + 8, words + 2);
    __m256d third = _mm256_loadu2_m128d(words + 10, words + 4);
    return (fa_bins){(fa_words)_mm256_blend_pd(first, second, 0xa),
                     (fa_words)_mm256_shuffle_pd(first, third, 0x5),
                     (fa_words)_mm256_blend_pd(second, third, 0xa)};
}

FA_SIMD void fa_bins_store(fa_binned *sums, fa_bins bins, bool stream)
{
    __m256d first = _mm256_unpacklo_pd((__m256d)bins.high, (__m256d)bins.middle);
    __m256d second = _mm256_blend_pd((__m256d)bins.low, (__m256d)bins.high, 0xa);
    __m256d third = _mm256_unpackhi_pd((__m256d)bins.middle, (__m256d)bins.low);
    fa_vector *place = (void *)sums;
    fa_vector_put(place, _mm256_permute2f128_pd(first, second, 0x20), stream);
    fa_vector_put(place + 1, _mm256_blend_pd(third, first, 0xc), stream);
    fa_vector_put(place + 2, _mm256_permute2f128_pd(second, third, 0x31), stream);
}

#endif
