/* Arithmetic on fa_exact, modulo 2^256.
 *
 * A weight is at most 2^137 steps of 2^-84, a value is below 2^64, and a round has at most 2^24 updates, so a
 * weighted sum needs 226 bits with its sign, and never wraps. */
#pragma once

#include "fedagg/kernel.h"

enum {
    FA_EXACT_LIMBS = 4,
    FA_EXACT_FRACTION_BITS = 84,
};

static inline fa_exact fa_exact_add(fa_exact a, fa_exact b)
{
    __uint128_t carry = 0;
    for (size_t i = 0; i < FA_EXACT_LIMBS; i++) {
        carry += (__uint128_t)a.limbs[i] + b.limbs[i];
        a.limbs[i] = (uint64_t)carry;
        carry >>= 64;
    }
    return a;
}

static inline fa_exact fa_exact_negate(fa_exact a)
{
    for (size_t i = 0; i < FA_EXACT_LIMBS; i++) {
        a.limbs[i] = ~a.limbs[i];
    }
    return fa_exact_add(a, (fa_exact){{1}});
}

static inline fa_exact fa_exact_subtract(fa_exact a, fa_exact b)
{
    return fa_exact_add(a, fa_exact_negate(b));
}

static inline fa_exact fa_exact_times(fa_exact a, uint64_t factor)
{
    __uint128_t carry = 0;
    for (size_t i = 0; i < FA_EXACT_LIMBS; i++) {
        carry += (__uint128_t)a.limbs[i] * factor;
        a.limbs[i] = (uint64_t)carry;
        carry >>= 64;
    }
    return a;
}

static inline bool fa_exact_is_negative(fa_exact a)
{
    return a.limbs[FA_EXACT_LIMBS - 1] >> 63;
}

/* Of 0, or of a weight from FA_MIN_WEIGHT to FA_MAX_WEIGHT. */
fa_exact fa_exact_of_weight(double weight);

/* The whole number nearest to dividend / divisor, ties to even. Both are positive or 0, the divisor is not 0,
 * and the result fits. */
uint64_t fa_exact_divide(fa_exact dividend, fa_exact divisor);
