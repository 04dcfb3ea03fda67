/* Helpers that the compression functions share: access to float arrays, and tensors that own their data. They
 * keep no state, so any thread may call them. */
#pragma once

#include "clients/c/tensor_pool.h"
#include "core/pager.h"
#include "core/scalar.h"

/* A pass over arrays that may be paged calls this as it comes to element `index`, which is `step` beyond the
 * one before. */
static inline void fa_floats_trim(uint64_t index, uint64_t step)
{
    if (index % (FA_PAGER_SLICE / sizeof(double)) < step) {
        fa_pager_trim();
    }
}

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

/* A copy of the description with room for its keys and values, all in one block: the pool's, or
 * without one for free(). */
fa_tensor *fa_tensor_allocate(fa_tensor_pool *pool, const fa_tensor *description, fa_error *err);
