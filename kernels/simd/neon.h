/* The operations of vector.h, for NEON. A vector is two registers, so that it narrows to one whole register.
 */
#pragma once

#include <arm_neon.h>

#include "kernels/simd/vector.h"

#define FA_SIMD FA_TARGET_NEON FA_INLINE
#define FA_SIMD_ISA NEON
#define FA_SIMD_FAMILY(name) name##_neon

enum {
    FA_LANES = 4
};

typedef struct {
    float64x2_t low, high;
} fa_vector;
typedef uint8x16_t fa_bits;

FA_SIMD fa_vector fa_vector_splat(double value)
{
    return (fa_vector){vdupq_n_f64(value), vdupq_n_f64(value)};
}

FA_SIMD float32x4_t fa_vector_load_narrow(fa_dtype dtype, const void *address)
{
    switch (dtype) {
    case FA_F32:
        return vreinterpretq_f32_u8(vld1q_u8(address));
    case FA_F16:
        return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(address)));
    case FA_BF16:
        return vreinterpretq_f32_u32(vshll_n_u16(vreinterpret_u16_u8(vld1_u8(address)), 16));
    default: {
        uint32_t bytes;
        memcpy(&bytes, address, sizeof bytes);
        return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes)))));
    }
    }
}

/* Values `lane` and `lane + 1` of the four in `packed`. */
FA_SIMD float64x2_t fa_pair_of_i4(int64x2_t packed, int lane)
{
    int64x2_t mask = {FA_I4_MASK(lane), FA_I4_MASK(lane + 1)};
    float64x2_t bias = {FA_I4_BIAS(lane), FA_I4_BIAS(lane + 1)};
    int64x2_t bits = veorq_s64(vandq_s64(packed, mask), vreinterpretq_s64_f64(bias));
    return vsubq_f64(vreinterpretq_f64_s64(bits), bias);
}

FA_SIMD fa_vector fa_vector_load(fa_dtype dtype, const void *address)
{
    if (dtype == FA_I4) {
        int16_t four;
        memcpy(&four, address, sizeof four);
        int64x2_t packed = vreinterpretq_s64_s16(vdupq_n_s16(four));
        return (fa_vector){fa_pair_of_i4(packed, 0), fa_pair_of_i4(packed, 2)};
    }
    if (dtype == FA_F64) {
        return (fa_vector){vreinterpretq_f64_u8(vld1q_u8(address)),
                           vreinterpretq_f64_u8(vld1q_u8(fa_input_at(dtype, address, 2)))};
    }
    if (dtype == FA_I32) {
        int32x4_t whole = vreinterpretq_s32_u8(vld1q_u8(address));
        return (fa_vector){vcvtq_f64_s64(vmovl_s32(vget_low_s32(whole))),
                           vcvtq_f64_s64(vmovl_high_s32(whole))};
    }
    float32x4_t narrow = fa_vector_load_narrow(dtype, address);
    return (fa_vector){vcvt_f64_f32(vget_low_f32(narrow)), vcvt_high_f64_f32(narrow)};
}

FA_SIMD float32x2_t fa_pair_round_to_odd(float64x2_t value)
{
    uint64x2_t dropped = vdupq_n_u64(FA_DROPPED_BITS);
    uint64x2_t bits = vreinterpretq_u64_f64(value);
    uint64x2_t sticky = vaddq_u64(vandq_u64(bits, dropped), dropped);
    return vcvt_f32_f64(vreinterpretq_f64_u64(vbicq_u64(vorrq_u64(bits, sticky), dropped)));
}

FA_SIMD float32x4_t fa_vector_round_to_odd(fa_vector value)
{
    return vcombine_f32(fa_pair_round_to_odd(value.low), fa_pair_round_to_odd(value.high));
}

FA_SIMD uint16x4_t fa_vector_round_to_bf16(fa_vector value)
{
    uint32x4_t bits = vreinterpretq_u32_f32(fa_vector_round_to_odd(value));
    uint32x4_t half = vaddq_u32(vdupq_n_u32(0x7fff), vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1)));
    return vaddhn_u32(bits, half);
}

FA_SIMD void fa_vector_store(fa_dtype dtype, void *address, fa_vector value)
{
    switch (dtype) {
    case FA_F64:
        vst1q_u8(address, vreinterpretq_u8_f64(value.low));
        vst1q_u8(fa_output_at(dtype, address, 2), vreinterpretq_u8_f64(value.high));
        break;
    case FA_F32:
        vst1q_u8(address, vreinterpretq_u8_f32(vcvt_high_f32_f64(vcvt_f32_f64(value.low), value.high)));
        break;
    case FA_I8: {
        int16x4_t whole =
            vmovn_s32(vmovn_high_s64(vmovn_s64(vcvtq_s64_f64(value.low)), vcvtq_s64_f64(value.high)));
        uint32_t bytes = vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(whole, whole))), 0);
        memcpy(address, &bytes, sizeof bytes);
        break;
    }
    case FA_F16:
        vst1_u8(address, vreinterpret_u8_f16(vcvt_f16_f32(fa_vector_round_to_odd(value))));
        break;
    default:
        vst1_u8(address, vreinterpret_u8_u16(fa_vector_round_to_bf16(value)));
    }
}

FA_SIMD void fa_vector_stream(double *address, fa_vector value)
{
    fa_vector_store(FA_F64, address, value); /* Arm cores notice a stream by themselves */
}

FA_SIMD void fa_vector_end_stream(void)
{
}

FA_SIMD fa_vector fa_vector_add(fa_vector a, fa_vector b)
{
    return (fa_vector){vaddq_f64(a.low, b.low), vaddq_f64(a.high, b.high)};
}

FA_SIMD fa_vector fa_vector_multiply(fa_vector a, fa_vector b)
{
    return (fa_vector){vmulq_f64(a.low, b.low), vmulq_f64(a.high, b.high)};
}

FA_SIMD fa_vector fa_vector_divide(fa_vector a, fa_vector b)
{
    return (fa_vector){vdivq_f64(a.low, b.low), vdivq_f64(a.high, b.high)};
}

FA_SIMD fa_vector fa_vector_multiply_add(fa_vector a, fa_vector b, fa_vector c)
{
    return (fa_vector){vfmaq_f64(c.low, a.low, b.low), vfmaq_f64(c.high, a.high, b.high)};
}

FA_SIMD fa_vector fa_vector_clamp(fa_vector value, double limit)
{
    float64x2_t highest = vdupq_n_f64(limit);
    float64x2_t lowest = vdupq_n_f64(-limit);
    return (fa_vector){vmaxq_f64(vminq_f64(value.low, highest), lowest),
                       vmaxq_f64(vminq_f64(value.high, highest), lowest)};
}

FA_SIMD fa_vector fa_vector_root(fa_vector value)
{
    return (fa_vector){vsqrtq_f64(value.low), vsqrtq_f64(value.high)};
}

/* A comparison that holds gives -1. */
FA_SIMD float64x2_t fa_pair_compare(float64x2_t a, float64x2_t b)
{
    return vcvtq_f64_s64(vreinterpretq_s64_u64(vsubq_u64(vcltq_f64(a, b), vcgtq_f64(a, b))));
}

FA_SIMD fa_vector fa_vector_compare(fa_vector a, fa_vector b)
{
    return (fa_vector){fa_pair_compare(a.low, b.low), fa_pair_compare(a.high, b.high)};
}

FA_SIMD fa_vector fa_vector_peak(fa_vector peak, fa_vector value)
{
    return (fa_vector){vmaxq_f64(peak.low, vabsq_f64(value.low)),
                       vmaxq_f64(peak.high, vabsq_f64(value.high))};
}

FA_SIMD fa_bits fa_bits_max(fa_dtype dtype, fa_bits peak, const void *address)
{
    uint8x16_t bits = vld1q_u8(address);
    switch (dtype) {
    case FA_F64: {
        uint64x2_t size = vandq_u64(vreinterpretq_u64_u8(bits), vdupq_n_u64(INT64_MAX));
        uint64x2_t before = vreinterpretq_u64_u8(peak);
        return vreinterpretq_u8_u64(vbslq_u64(vcgtq_u64(size, before), size, before));
    }
    case FA_F32: {
        uint32x4_t size = vandq_u32(vreinterpretq_u32_u8(bits), vdupq_n_u32(INT32_MAX));
        return vreinterpretq_u8_u32(vmaxq_u32(vreinterpretq_u32_u8(peak), size));
    }
    case FA_BOOL:
        return vmaxq_u8(peak, bits);
    default: {
        uint16x8_t size = vandq_u16(vreinterpretq_u16_u8(bits), vdupq_n_u16(INT16_MAX));
        return vreinterpretq_u8_u16(vmaxq_u16(vreinterpretq_u16_u8(peak), size));
    }
    }
}
