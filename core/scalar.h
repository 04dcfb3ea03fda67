/* Reads and writes one tensor element at a time, at any alignment. These functions keep no state. They serve
 * reference code and messages, where speed does not matter. Any thread may use them. */
#pragma once

#include <math.h>
#include <string.h>

#include "fedagg/tensor.h"

static inline float fa_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float fa_bf16_widen(uint16_t bits)
{
    return fa_f32_from_bits((uint32_t)bits << 16);
}

static inline float fa_f16_widen(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t rest = (uint32_t)(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) {
        return fa_f32_from_bits(sign | 0x7f800000 | rest);
    }
    /* The product moves the exponent to f32's bias, and normalises a subnormal. */
    return fa_f32_from_bits(sign | rest) * 0x1p112F;
}

/* Rounded once, to nearest with ties to even. */
uint16_t fa_f16_round(double value);
uint16_t fa_bf16_round(double value);

/* The bytes that `count` values take, which is also where the next one starts. An i4 must then have an even
 * index, since two share a byte. */
static inline uint64_t fa_values_bytes(fa_dtype dtype, uint64_t count)
{
    return dtype == FA_I4 ? (count + 1) / 2 : count * fa_dtype_size(dtype);
}

static inline int fa_i4_load(const void *array, uint64_t index)
{
    int half = ((const uint8_t *)array)[index / 2] >> index % 2 * 4 & 0xf;
    return (half ^ 8) - 8;
}

/* Element `index` of an array of any model type, or of i4. Exact, but for 64-bit integers beyond 2^53. */
double fa_scalar_load(fa_dtype dtype, const void *array, uint64_t index);

/* Stores into an array of a float type, rounding once. */
void fa_scalar_store(fa_dtype dtype, void *array, uint64_t index, double value);

/* Element `index` of an array of FA_I32 or FA_I64. */
static inline int64_t fa_index_load(fa_dtype dtype, const void *array, uint64_t index)
{
    if (dtype == FA_I32) {
        int32_t narrow;
        memcpy(&narrow, (const char *)array + index * sizeof narrow, sizeof narrow);
        return narrow;
    }
    int64_t wide;
    memcpy(&wide, (const char *)array + index * sizeof wide, sizeof wide);
    return wide;
}
