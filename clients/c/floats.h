/* Helpers that the compression functions share: access to float arrays, and tensors that own their data. They
 * keep no state, so any thread may call them. */
#pragma once

#include "core/scalar.h"

/* fa_scalar_load and fa_scalar_store, with no call for the usual type. */
static inline double fa_float_load(const fa_tensor *tensor, uint64_t index)
{
    if (tensor->dtype != FA_F32) {
        return fa_scalar_load(tensor->dtype, tensor->values, index);
    }
    float value;
    memcpy(&value, (const char *)tensor->values + index * sizeof value, sizeof value);
    return value;
}

/* The tensor comes from fa_tensor_allocate, so its values may be written. */
static inline void fa_float_store(fa_tensor *tensor, uint64_t index, double value)
{
    if (tensor->dtype == FA_F32) {
        ((float *)tensor->values)[index] = (float)value;
    } else {
        fa_scalar_store(tensor->dtype, (void *)tensor->values, index, value);
    }
}

bool fa_floats_check(const fa_tensor *tensor, fa_error *err); /* that it is dense floats, with values */

/* A copy of the description with room for its keys and values, all in one block for free(). */
fa_tensor *fa_tensor_allocate(const fa_tensor *description, fa_error *err);
