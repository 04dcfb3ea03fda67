#include "core/scalar.h"

/* Rounds to a 16-bit float with that many bits of fraction, straight from f64: going through f32 rounds
 * twice. */
static uint16_t round_to_16_bits(double value, int fraction_bits)
{
    int bias = (1 << (14 - fraction_bits)) - 1;
    uint32_t infinity = 0x7fffU >> fraction_bits << fraction_bits;
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) {
        return (uint16_t)(sign | infinity | (isnan(value) ? 1U << (fraction_bits - 1) : 0));
    }
    int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    uint32_t significand = (uint32_t)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
    /* The significand's leading bit, and any carry from rounding, add themselves to the exponent. */
    uint32_t bits = ((uint32_t)(exponent + bias - 1) << fraction_bits) + significand;
    return (uint16_t)(sign | (bits < infinity ? bits : infinity));
}

uint16_t fa_f16_round(double value)
{
    return round_to_16_bits(value, 10);
}

uint16_t fa_bf16_round(double value)
{
    return round_to_16_bits(value, 7);
}

typedef union {
    double f64;
    float f32;
    int64_t i64;
    int32_t i32;
    int16_t i16;
    int8_t i8;
    uint64_t u64;
    uint16_t u16;
} element;

double fa_scalar_load(fa_dtype dtype, const void *array, uint64_t index)
{
    if (dtype == FA_I4) {
        return fa_i4_load(array, index);
    }
    size_t size = fa_dtype_size(dtype);
    element value = {.u64 = 0};
    memcpy(&value, (const char *)array + index * size, size);
    switch (dtype) {
    case FA_F64:
        return value.f64;
    case FA_F32:
        return value.f32;
    case FA_F16:
        return fa_f16_widen(value.u16);
    case FA_BF16:
        return fa_bf16_widen(value.u16);
    case FA_I64:
        return (double)value.i64;
    case FA_I32:
        return value.i32;
    case FA_I16:
        return value.i16;
    case FA_I8:
        return value.i8;
    default:
        return (double)value.u64;
    }
}

void fa_scalar_store(fa_dtype dtype, void *array, uint64_t index, double value)
{
    element rounded = {.f64 = value};
    if (dtype == FA_F32) {
        rounded.f32 = (float)value;
    } else if (dtype == FA_F16) {
        rounded.u16 = fa_f16_round(value);
    } else if (dtype == FA_BF16) {
        rounded.u16 = fa_bf16_round(value);
    }
    size_t size = fa_dtype_size(dtype);
    memcpy((char *)array + index * size, &rounded, size);
}
