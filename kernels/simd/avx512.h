/* The operations of vector.h, for AVX-512 F and BW. */
#pragma once

#include <immintrin.h>

#include "kernels/simd/vector.h"

#define FA_SIMD FA_TARGET_AVX512 FA_INLINE
#define FA_SIMD_ISA AVX512
#define FA_SIMD_FAMILY(name) name##_avx512

enum {
    FA_LANES = 8
};

typedef __m512d fa_vector;
typedef __m512i fa_bits;

FA_SIMD fa_vector fa_vector_splat(double value)
{
    return _mm512_set1_pd(value);
}

/* The permutation looks up each lane's lowest four bits in a table of the sixteen values. */
FA_SIMD fa_vector fa_vector_load_i4(const void *address)
{
    int32_t packed;
    memcpy(&packed, address, sizeof packed);
    __m512i bits =
        _mm512_srlv_epi64(_mm512_set1_epi32(packed), _mm512_setr_epi64(0, 4, 8, 12, 16, 20, 24, 28));
    return _mm512_permutex2var_pd(_mm512_setr_pd(0, 1, 2, 3, 4, 5, 6, 7), bits,
                                  _mm512_setr_pd(-8, -7, -6, -5, -4, -3, -2, -1));
}

FA_SIMD fa_vector fa_vector_load(fa_dtype dtype, const void *address)
{
    switch (dtype) {
    case FA_F64:
        return _mm512_loadu_pd(address);
    case FA_F32:
        return _mm512_cvtps_pd(_mm256_loadu_ps(address));
    case FA_F16:
        return _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_loadu_si128(address)));
    case FA_BF16:
        return _mm512_cvtps_pd(
            _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(address)), 16)));
    case FA_I4:
        return fa_vector_load_i4(address);
    case FA_I32:
        return _mm512_cvtepi32_pd(_mm256_loadu_si256(address));
    default:
        return _mm512_cvtepi32_pd(_mm256_cvtepi8_epi32(_mm_loadl_epi64(address)));
    }
}

FA_SIMD __m256 fa_vector_round_to_odd(fa_vector value)
{
    __m512i dropped = _mm512_set1_epi64(FA_DROPPED_BITS);
    __m512i bits = _mm512_castpd_si512(value);
    __m512i sticky = _mm512_add_epi64(_mm512_and_si512(bits, dropped), dropped);
    return _mm512_cvtpd_ps(_mm512_castsi512_pd(_mm512_andnot_si512(dropped, _mm512_or_si512(bits, sticky))));
}

FA_SIMD __m128i fa_vector_round_to_bf16(fa_vector value)
{
    __m256i bits = _mm256_castps_si256(fa_vector_round_to_odd(value));
    __m256i half = _mm256_add_epi32(_mm256_set1_epi32(0x7fff),
                                    _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1)));
    __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, half), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
}

FA_SIMD void fa_vector_store(fa_dtype dtype, void *address, fa_vector value)
{
    switch (dtype) {
    case FA_F64:
        _mm512_storeu_pd(address, value);
        break;
    case FA_F32:
        _mm256_storeu_ps(address, _mm512_cvtpd_ps(value));
        break;
    case FA_I8:
        _mm_storel_epi64(address, _mm512_cvtepi32_epi8(_mm512_zextsi256_si512(_mm512_cvtpd_epi32(value))));
        break;
    case FA_F16:
        _mm_storeu_si128(address, _mm256_cvtps_ph(fa_vector_round_to_odd(value), _MM_FROUND_TO_NEAREST_INT));
        break;
    default:
        _mm_storeu_si128(address, fa_vector_round_to_bf16(value));
    }
}

FA_SIMD void fa_vector_stream(double *address, fa_vector value)
{
    _mm512_stream_pd(address, value);
}

FA_SIMD void fa_vector_end_stream(void)
{
    _mm_sfence();
}

FA_SIMD fa_vector fa_vector_add(fa_vector a, fa_vector b)
{
    return _mm512_add_pd(a, b);
}

FA_SIMD fa_vector fa_vector_multiply(fa_vector a, fa_vector b)
{
    return _mm512_mul_pd(a, b);
}

FA_SIMD fa_vector fa_vector_divide(fa_vector a, fa_vector b)
{
    return _mm512_div_pd(a, b);
}

FA_SIMD fa_vector fa_vector_multiply_add(fa_vector a, fa_vector b, fa_vector c)
{
    return _mm512_fmadd_pd(a, b, c);
}

FA_SIMD fa_vector fa_vector_clamp(fa_vector value, double limit)
{
    return _mm512_max_pd(_mm512_min_pd(value, _mm512_set1_pd(limit)), _mm512_set1_pd(-limit));
}

FA_SIMD fa_vector fa_vector_root(fa_vector value)
{
    return _mm512_sqrt_pd(value);
}

FA_SIMD fa_vector fa_vector_compare(fa_vector a, fa_vector b)
{
    __m512d above = _mm512_maskz_mov_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), _mm512_set1_pd(1));
    return _mm512_mask_mov_pd(above, _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), _mm512_set1_pd(-1));
}

FA_SIMD fa_vector fa_vector_peak(fa_vector peak, fa_vector value)
{
    return _mm512_max_pd(peak, _mm512_abs_pd(value));
}

FA_SIMD fa_bits fa_bits_max(fa_dtype dtype, fa_bits peak, const void *address)
{
    __m512i bits = _mm512_loadu_si512(address);
    switch (dtype) {
    case FA_F64:
        return _mm512_max_epu64(peak, _mm512_and_si512(bits, _mm512_set1_epi64(INT64_MAX)));
    case FA_F32:
        return _mm512_max_epu32(peak, _mm512_and_si512(bits, _mm512_set1_epi32(INT32_MAX)));
    case FA_BOOL:
        return _mm512_max_epu8(peak, bits);
    default:
        return _mm512_max_epu16(peak, _mm512_and_si512(bits, _mm512_set1_epi16(INT16_MAX)));
    }
}
