/* The kernels for binned sums, and Merge, on AVX-512. */
#if defined(__x86_64__)

#include "kernels/simd/avx512.h"

#include "kernels/binned/simd.h"
#include "kernels/collapse/simd.h"
#include "kernels/merge/simd.h"

FA_SIMD fa_reals fa_reals_max(fa_reals a, fa_reals b)
{
    return _mm512_max_pd(a, b);
}

FA_SIMD fa_half_words fa_half_words_max(fa_half_words a, fa_half_words b)
{
    return (fa_half_words)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

FA_SIMD fa_words fa_words_if_equal(fa_words a, uint64_t b, fa_words then, fa_words otherwise)
{
    __mmask8 equal = _mm512_cmpeq_epi64_mask((__m512i)a, _mm512_set1_epi64((long long)b));
    return (fa_words)_mm512_mask_blend_epi64(equal, (__m512i)otherwise, (__m512i)then);
}

FA_SIMD bool fa_words_any(fa_words a)
{
    return _mm512_test_epi64_mask((__m512i)a, (__m512i)a) != 0;
}

/* Any eight of the 24 words of three registers. */
FA_SIMD fa_words pick(fa_bins from, fa_words places)
{
    __m512i of_two = _mm512_permutex2var_epi64((__m512i)from.high, (__m512i)places, (__m512i)from.middle);
    __mmask8 in_third = _mm512_cmpge_epi64_mask((__m512i)places, _mm512_set1_epi64(16));
    return (fa_words)_mm512_mask_permutexvar_epi64(of_two, in_third, (__m512i)places, (__m512i)from.low);
}

FA_SIMD fa_bins fa_bins_load(const fa_binned *sums)
{
    const uint64_t *words = (const void *)sums;
    fa_bins stored = {(fa_words)_mm512_loadu_si512(words), (fa_words)_mm512_loadu_si512(words + 8),
                      (fa_words)_mm512_loadu_si512(words + 16)};
    fa_words highs = {0, 3, 6, 9, 12, 15, 18, 21};
    return (fa_bins){pick(stored, highs), pick(stored, highs + 1), pick(stored, highs + 2)};
}

FA_SIMD void fa_bins_store(fa_binned *sums, fa_bins bins, bool stream)
{
    fa_vector *place = (void *)sums;
    fa_vector_put(place, (fa_vector)pick(bins, (fa_words){0, 8, 16, 1, 9, 17, 2, 10}), stream);
    fa_vector_put(place + 1, (fa_vector)pick(bins, (fa_words){18, 3, 11, 19, 4, 12, 20, 5}), stream);
    fa_vector_put(place + 2, (fa_vector)pick(bins, (fa_words){13, 21, 6, 14, 22, 7, 15, 23}), stream);
}

#endif
