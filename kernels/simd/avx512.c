/* Compiles the kernels of ops.h for AVX-512. */
#if defined(__x86_64__)

#include "kernels/simd/avx512.h"

FA_SIMD fa_vector lesser(fa_dtype type, fa_vector a, fa_vector b)
{
    return type == FA_F64 ? _mm512_min_pd(a, b) : (fa_vector)_mm512_min_ps((__m512)a, (__m512)b);
}

FA_SIMD fa_vector greater(fa_dtype type, fa_vector a, fa_vector b)
{
    return type == FA_F64 ? _mm512_max_pd(a, b) : (fa_vector)_mm512_max_ps((__m512)a, (__m512)b);
}

FA_SIMD fa_vector choose_if_above(fa_vector a, fa_vector b, fa_vector then, fa_vector otherwise)
{
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), otherwise, then);
}

#include "kernels/simd/ops.h"

#endif
