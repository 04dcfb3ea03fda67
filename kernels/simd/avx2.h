/* The operations of vector.h, for AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>

#include "kernels/simd/vector.h"

#define FA_SIMD FA_TARGET_AVX2 FA_INLINE
#define FA_SIMD_ISA AVX2
#define FA_SIMD_FAMILY(name) name##_avx2

enum {
    FA_LANES = 4
};

typedef __m256d fa_vector;
typedef __m256i fa_bits;

FA_SIMD fa_vector fa_vector_splat(double value)
{
    return _mm256_set1_pd(value);
}

FA_SIMD fa_vector fa_vector_load_i4(const void *address)
{
    __m256i mask = _mm256_setr_epi64x(FA_I4_MASK(0), FA_I4_MASK(1), FA_I4_MASK(2), FA_I4_MASK(3));
    __m256d bias = _mm256_setr_pd(FA_I4_BIAS(0), FA_I4_BIAS(1), FA_I4_BIAS(2), FA_I4_BIAS(3));
    int16_t packed;
    memcpy(&packed, address, sizeof packed);
    __m256d bits = _mm256_castsi256_pd(_mm256_and_si256(_mm256_set1_epi16(packed), mask));
    return _mm256_sub_pd(_mm256_xor_pd(bits, bias), bias);
}

FA_SIMD fa_vector fa_vector_load(fa_dtype dtype, const void *address)
{
    switch (dtype) {
    case FA_F64:
        return _mm256_loadu_pd(address);
    case FA_F32:
        return _mm256_cvtps_pd(_mm_loadu_ps(address));
    case FA_F16:
        return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadl_epi64(address)));
    case FA_BF16:
        return _mm256_cvtps_pd(
            _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(address))));
    case FA_I4:
        return fa_vector_load_i4(address);
    case FA_I32:
        return _mm256_cvtepi32_pd(_mm_loadu_si128(address));
    default:
        return _mm256_cvtepi32_pd(_mm_cvtepi8_epi32(_mm_loadu_si32(address)));
    }
}

FA_SIMD __m128 fa_vector_round_to_odd(fa_vector value)
{
    __m256i dropped = _mm256_set1_epi64x(FA_DROPPED_BITS);
    __m256i bits = _mm256_castpd_si256(value);
    __m256i sticky = _mm256_add_epi64(_mm256_and_si256(bits, dropped), dropped);
    return _mm256_cvtpd_ps(_mm256_castsi256_pd(_mm256_andnot_si256(dropped, _mm256_or_si256(bits, sticky))));
}

FA_SIMD __m128i fa_vector_round_to_bf16(fa_vector value)
{
    __m128i bits = _mm_castps_si128(fa_vector_round_to_odd(value));
    __m128i half =
        _mm_add_epi32(_mm_set1_epi32(0x7fff), _mm_and_si128(_mm_srli_epi32(bits, 16), _mm_set1_epi32(1)));
    __m128i rounded = _mm_srli_epi32(_mm_add_epi32(bits, half), 16);
    return _mm_packus_epi32(rounded, rounded);
}

FA_SIMD void fa_vector_store(fa_dtype dtype, void *address, fa_vector value)
{
    switch (dtype) {
    case FA_F64:
        _mm256_storeu_pd(address, value);
        break;
    case FA_F32:
        _mm_storeu_ps(address, _mm256_cvtpd_ps(value));
        break;
    case FA_I8:
        _mm_storeu_si32(address, _mm_shuffle_epi8(_mm256_cvtpd_epi32(value), _mm_set1_epi32(0x0c080400)));
        break;
    case FA_F16:
        _mm_storel_epi64(address, _mm_cvtps_ph(fa_vector_round_to_odd(value), _MM_FROUND_TO_NEAREST_INT));
        break;
    default:
        _mm_storel_epi64(address, fa_vector_round_to_bf16(value));
    }
}

FA_SIMD void fa_vector_stream(double *address, fa_vector value)
{
    _mm256_stream_pd(address, value);
}

FA_SIMD void fa_vector_end_stream(void)
{
    _mm_sfence();
}

FA_SIMD fa_vector fa_vector_add(fa_vector a, fa_vector b)
{
    return _mm256_add_pd(a, b);
}

FA_SIMD fa_vector fa_vector_multiply(fa_vector a, fa_vector b)
{
    return _mm256_mul_pd(a, b);
}

FA_SIMD fa_vector fa_vector_divide(fa_vector a, fa_vector b)
{
    return _mm256_div_pd(a, b);
}

FA_SIMD fa_vector fa_vector_multiply_add(fa_vector a, fa_vector b, fa_vector c)
{
    return _mm256_fmadd_pd(a, b, c);
}

FA_SIMD fa_vector fa_vector_clamp(fa_vector value, double limit)
{
    return _mm256_max_pd(_mm256_min_pd(value, _mm256_set1_pd(limit)), _mm256_set1_pd(-limit));
}

FA_SIMD fa_vector fa_vector_root(fa_vector value)
{
    return _mm256_sqrt_pd(value);
}

FA_SIMD fa_vector fa_vector_compare(fa_vector a, fa_vector b)
{
    __m256d one = _mm256_set1_pd(1);
    return _mm256_sub_pd(_mm256_and_pd(_mm256_cmp_pd(a, b, _CMP_GT_OQ), one),
                         _mm256_and_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ), one));
}

FA_SIMD fa_vector fa_vector_peak(fa_vector peak, fa_vector value)
{
    return _mm256_max_pd(peak, _mm256_andnot_pd(_mm256_set1_pd(-0.0), value));
}

FA_SIMD fa_bits fa_bits_max(fa_dtype dtype, fa_bits peak, const void *address)
{
    __m256i bits = _mm256_loadu_si256(address);
    switch (dtype) {
    case FA_F64: /* there is only a signed comparison, which is right once the sign is gone */
        bits = _mm256_and_si256(bits, _mm256_set1_epi64x(INT64_MAX));
        return _mm256_blendv_epi8(peak, bits, _mm256_cmpgt_epi64(bits, peak));
    case FA_F32:
        return _mm256_max_epu32(peak, _mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX)));
    case FA_BOOL:
        return _mm256_max_epu8(peak, bits);
    default:
        return _mm256_max_epu16(peak, _mm256_and_si256(bits, _mm256_set1_epi16(INT16_MAX)));
    }
}
