/* The protocol's number format: each tensor's word, scale and range, and the rounding of a delta to words.
 * Any thread may call these functions. Tensor values need not be aligned. */
#pragma once

#include "fedagg/tensor.h"
#include "secure/protocol.h"

typedef struct {
    fa_dtype word; /* FA_U32 or FA_U64 */
    double scale;  /* S */
    double range;  /* R */
} fa_word_format;

/* The word of a model's tensor, which does not depend on its values. */
fa_dtype fa_secure_word(fa_dtype dtype, bool statistic);

/* The largest magnitude among `count` finite values of any model type, or 0 if there are none. */
double fa_largest_magnitude(fa_dtype dtype, const void *values, uint64_t count);

/* `largest` is the largest magnitude of the whole tensor in the round's model. */
fa_word_format fa_secure_format(const fa_secure_terms *terms, fa_dtype dtype, bool statistic, double largest);

/* What a site multiplies its delta by: p * S / R. */
static inline double fa_word_factor(const fa_word_format *format, double weight, double total_weight)
{
    return weight / total_weight * format->scale / format->range;
}

/* What the daemon multiplies a sum of words by, to get the weighted sum of deltas: W * R / S. */
static inline double fa_word_value(const fa_word_format *format, double total_weight)
{
    return total_weight * (format->range / format->scale); /* W * R alone could overflow */
}

/* Writes elements `first` to `first + count` of values - base, for two dense tensors of one shape. Both are
 * floats, or both have the same type. A NULL `base` is zeros. */
void fa_secure_delta(const fa_tensor *values, const fa_tensor *base, uint64_t first, size_t count,
                     double *delta);

/* Writes delta * factor as aligned words, to the nearest or toward zero. Each product must be within S. */
void fa_secure_round(const double *delta, size_t count, double factor, bool toward_zero, fa_dtype word,
                     void *words);
