/* Compiles the kernels of ops.h for NEON. */
#if defined(__aarch64__)

#include "kernels/simd/neon.h"

FA_SIMD fa_vector lesser(fa_dtype type, fa_vector a, fa_vector b)
{
    if (type == FA_F64) {
        return (fa_vector){vminq_f64(a.low, b.low), vminq_f64(a.high, b.high)};
    }
    return (fa_vector){(float64x2_t)vminq_f32((float32x4_t)a.low, (float32x4_t)b.low),
                       (float64x2_t)vminq_f32((float32x4_t)a.high, (float32x4_t)b.high)};
}

FA_SIMD fa_vector greater(fa_dtype type, fa_vector a, fa_vector b)
{
    if (type == FA_F64) {
        return (fa_vector){vmaxq_f64(a.low, b.low), vmaxq_f64(a.high, b.high)};
    }
    return (fa_vector){(float64x2_t)vmaxq_f32((float32x4_t)a.low, (float32x4_t)b.low),
                       (float64x2_t)vmaxq_f32((float32x4_t)a.high, (float32x4_t)b.high)};
}

FA_SIMD fa_vector choose_if_above(fa_vector a, fa_vector b, fa_vector then, fa_vector otherwise)
{
    return (fa_vector){vbslq_f64(vcgtq_f64(a.low, b.low), then.low, otherwise.low),
                       vbslq_f64(vcgtq_f64(a.high, b.high), then.high, otherwise.high)};
}

#include "kernels/simd/ops.h"

#endif
