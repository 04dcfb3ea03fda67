/* Compiles the kernels of ops.h for AVX2. */
#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

FA_SIMD fa_vector lesser(fa_dtype type, fa_vector a, fa_vector b)
{
    return type == FA_F64 ? _mm256_min_pd(a, b) : (fa_vector)_mm256_min_ps((__m256)a, (__m256)b);
}

FA_SIMD fa_vector greater(fa_dtype type, fa_vector a, fa_vector b)
{
    return type == FA_F64 ? _mm256_max_pd(a, b) : (fa_vector)_mm256_max_ps((__m256)a, (__m256)b);
}

FA_SIMD fa_vector choose_if_above(fa_vector a, fa_vector b, fa_vector then, fa_vector otherwise)
{
    return _mm256_blendv_pd(otherwise, then, _mm256_cmp_pd(a, b, _CMP_GT_OQ));
}

#include "kernels/simd/ops.h"

#endif
