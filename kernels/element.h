/* Single elements, for kernels. With a constant type each of these is a few instructions, where those of
 * core/scalar.h are calls. Arrays may have any alignment. */
#pragma once

#include "core/scalar.h"
#include "kernels/register.h"

typedef union {
    double f64;
    float f32;
    int32_t i32;
    int16_t i16;
    int8_t i8;
    uint64_t u64;
    uint32_t u32;
    uint16_t u16;
    uint8_t u8;
} fa_element;

FA_INLINE size_t fa_element_size(fa_dtype dtype)
{
    switch (dtype) {
    case FA_EXACT:
        return sizeof(fa_exact);
    case FA_BINNED:
        return sizeof(fa_binned);
    case FA_F64:
    case FA_I64:
    case FA_U64:
        return 8;
    case FA_F32:
    case FA_I32:
    case FA_U32:
        return 4;
    case FA_F16:
    case FA_BF16:
    case FA_I16:
    case FA_U16:
        return 2;
    default:
        return 1;
    }
}

/* Of `count` elements, which for i4 is an even number. */
FA_INLINE size_t fa_elements_size(fa_dtype dtype, size_t count)
{
    return dtype == FA_I4 ? count / 2 : count * fa_element_size(dtype);
}

FA_INLINE const void *fa_input_at(fa_dtype dtype, const void *array, size_t index)
{
    return (const char *)array + fa_elements_size(dtype, index);
}

FA_INLINE void *fa_output_at(fa_dtype dtype, void *array, size_t index)
{
    return (char *)array + index * fa_element_size(dtype);
}

/* Whether it is one of FA_STEPS. */
FA_INLINE bool fa_is_step(fa_dtype dtype)
{
    return dtype == FA_I8 || dtype == FA_I4;
}

/* For the types that f64 holds exactly: all but the 64-bit integers. */
FA_INLINE double fa_element_load(fa_dtype dtype, const void *array, size_t index)
{
    if (dtype == FA_I4) {
        return fa_i4_load(array, index);
    }
    fa_element element;
    size_t size = fa_element_size(dtype);
    memcpy(&element, fa_input_at(dtype, array, index), size < sizeof element ? size : sizeof element);
    switch (dtype) {
    case FA_F64:
        return element.f64;
    case FA_F32:
        return element.f32;
    case FA_F16:
        return fa_f16_widen(element.u16);
    case FA_BF16:
        return fa_bf16_widen(element.u16);
    case FA_I32:
        return element.i32;
    case FA_I16:
        return element.i16;
    case FA_I8:
        return element.i8;
    case FA_U32:
        return element.u32;
    case FA_U16:
        return element.u16;
    default:
        return element.u8;
    }
}

/* A float type rounds the value once. For an integer type it must be whole and in range. */
FA_INLINE void fa_element_store(fa_dtype dtype, void *array, size_t index, double value)
{
    fa_element element;
    switch (dtype) {
    case FA_F64:
        element.f64 = value;
        break;
    case FA_F32:
        element.f32 = (float)value;
        break;
    case FA_F16:
        element.u16 = fa_f16_round(value);
        break;
    case FA_BF16:
        element.u16 = fa_bf16_round(value);
        break;
    default:
        element.u64 = (uint64_t)(int64_t)value; /* little-endian: its first bytes are any narrower type's */
    }
    memcpy(fa_output_at(dtype, array, index), &element, fa_element_size(dtype));
}

/* These two are for booleans, and integers of up to 32 bits. */
FA_INLINE double fa_lowest_integer(fa_dtype dtype)
{
    return dtype == FA_I32 ? INT32_MIN : dtype == FA_I16 ? INT16_MIN : dtype == FA_I8 ? INT8_MIN : 0;
}

FA_INLINE double fa_highest_integer(fa_dtype dtype)
{
    size_t size = fa_element_size(dtype);
    double span = size == 4 ? UINT32_MAX : size == 2 ? UINT16_MAX : UINT8_MAX;
    return dtype == FA_BOOL ? 1 : fa_lowest_integer(dtype) + span;
}

FA_INLINE double fa_clamp(double value, double lowest, double highest)
{
    return value < lowest ? lowest : value > highest ? highest : value;
}
