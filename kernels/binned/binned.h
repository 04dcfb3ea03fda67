/* Binned sums, which come out the same whatever the order of their terms. The idea is Demmel and Nguyen's.
 *
 * The range of f64 is cut, once and for all, into bins of 32 bits. A term is split into a whole number of
 * each bin's unit: it is rounded to the highest bin's, what is left of it to the next one's, and so on. Those
 * slices depend on the term alone, and whole numbers add exactly. A sum keeps only three bins, from the
 * highest that any of its terms has reached, which is its level. So what it holds in the end is each of those
 * bins' total of all the slices, however it came to that level. A term loses at most 2^-64 of the largest
 * term.
 *
 *   high, middle   two's-complement counts
 *   low            bits 0-56 a count, bits 57-62 the level, bit 63 whether a term was other than -0
 *
 * A slice is at most 2^31, so 57 bits hold those of the largest round. At level L the three units are 2^(32L
 * - 1013), 2^(32L - 1045) and 2^(32L - 1077), though never less than 2^-1074. Terms must be below 2^1002.
 * Zeroed bytes are the empty sum, which is -0, as the sum of nothing but -0 must be. Checkpoints hold all
 * this as it is.
 *
 * Slicing is done with a bin's rounder, 1.5 * 2^52 of its units. Adding that to a term rounds it to whole
 * units, and leaves their number in the low bits. The level lies where it is also the top of the rounder's
 * exponent. */
#pragma once

#include "kernels/element.h"

#define FA_BINNED_TOUCHED (UINT64_C(1) << 63)
#define FA_BINNED_STEP (UINT64_C(1) << 57) /* one level, or 32 binades in the bits of an f64 */
#define FA_BINNED_LEVEL (63 * FA_BINNED_STEP)
#define FA_BINNED_COUNT (FA_BINNED_STEP - 1)

/* The bits of these f64, at level 0. */
#define FA_BINNED_THRESHOLD (UINT64_C(9) << 52) /* 2^-1014: half of the high unit, where a level begins */
#define FA_BINNED_BINADE (UINT64_C(62) << 52)   /* 2^52 high units */
#define FA_BINNED_ROUNDER (FA_BINNED_BINADE | UINT64_C(1) << 51)

/* Level 0's low bin has this rounder, whose unit is 8 times what the pattern would give it. */
#define FA_BINNED_LEAST_ROUNDER 0x1.8p-1022

/* clang-format off */
#define FA_BINNED_ALONE(X, ...) X(FA_BINNED, __VA_ARGS__)
/* clang-format on */

FA_INLINE uint64_t fa_f64_bits(double value)
{
    return (fa_element){.f64 = value}.u64;
}

FA_INLINE double fa_f64_of_bits(uint64_t bits)
{
    return (fa_element){.u64 = bits}.f64;
}

/* To a level that is not below its own. It selects rather than branches: in a sparse fold it is a toss-up. */
FA_INLINE fa_binned fa_binned_raise(fa_binned sum, uint64_t level)
{
    uint64_t rise = level - (sum.low & FA_BINNED_LEVEL);
    uint64_t none = -(uint64_t)(rise == 0);
    uint64_t one = -(uint64_t)(rise == FA_BINNED_STEP);
    uint64_t two = -(uint64_t)(rise == 2 * FA_BINNED_STEP);
    uint64_t low = (sum.low & none) | (sum.middle & one) | (sum.high & two);
    return (fa_binned){sum.high & none, (sum.middle & none) | (sum.high & one),
                       (low & FA_BINNED_COUNT) | level | (sum.low & FA_BINNED_TOUCHED)};
}

/* For two sums of one level. */
FA_INLINE fa_binned fa_binned_add_bins(fa_binned a, fa_binned b)
{
    return (fa_binned){a.high + b.high, a.middle + b.middle,
                       ((a.low + b.low) & FA_BINNED_COUNT) | ((a.low | b.low) & ~FA_BINNED_COUNT)};
}

/* Takes a bin's slice out of what is left of a term. */
FA_INLINE uint64_t fa_binned_slice(double *rest, double rounder)
{
    double rounded = *rest + rounder;
    *rest -= rounded - rounder;
    return fa_f64_bits(rounded) - fa_f64_bits(rounder);
}

FA_INLINE void fa_binned_add(fa_binned *sum, double term)
{
    uint64_t size = fa_max(fa_f64_bits(fabs(term)), (sum->low & FA_BINNED_LEVEL) + FA_BINNED_THRESHOLD);
    uint64_t level = (size - FA_BINNED_THRESHOLD) & FA_BINNED_LEVEL;
    uint64_t rounder = level + FA_BINNED_ROUNDER;
    double low_rounder = level == 0 ? FA_BINNED_LEAST_ROUNDER : fa_f64_of_bits(rounder - 2 * FA_BINNED_STEP);
    fa_binned slices = {.low = fa_f64_bits(term) == fa_f64_bits(-0.0) ? 0 : FA_BINNED_TOUCHED};
    slices.high = fa_binned_slice(&term, fa_f64_of_bits(rounder));
    slices.middle = fa_binned_slice(&term, fa_f64_of_bits(rounder - FA_BINNED_STEP));
    slices.low |= fa_binned_slice(&term, low_rounder) & FA_BINNED_COUNT;
    *sum = fa_binned_add_bins(fa_binned_raise(*sum, level), slices);
}

/* Gives the very bits that adding the other's terms would. */
FA_INLINE void fa_binned_merge(fa_binned *sum, fa_binned other)
{
    uint64_t level = fa_max(sum->low & FA_BINNED_LEVEL, other.low & FA_BINNED_LEVEL);
    *sum = fa_binned_add_bins(fa_binned_raise(*sum, level), fa_binned_raise(other, level));
}

/* Whether a sum from outside is within what `count` terms of magnitudes up to `largest` could have made. */
FA_INLINE bool fa_binned_is_possible(fa_binned sum, uint64_t count, double largest)
{
    if (!(sum.low & FA_BINNED_TOUCHED)) {
        return (sum.high | sum.middle | sum.low) == 0;
    }
    uint64_t level = sum.low & FA_BINNED_LEVEL;
    uint64_t most = count << 31;
    return (level == 0 || fa_f64_of_bits(level + FA_BINNED_THRESHOLD) <= largest) &&
           sum.high + most <= 2 * most && sum.middle + most <= 2 * most &&
           ((sum.low + most) & FA_BINNED_COUNT) <= 2 * most;
}

/* It is scaled last, and by normal numbers: CPUs are slow to multiply subnormal ones. */
FA_INLINE double fa_binned_value(fa_binned sum)
{
    uint64_t level = sum.low & FA_BINNED_LEVEL;
    double low = (double)((int64_t)(sum.low << 7) >> 7) * (level == 0 ? 8 : 1);
    double units = ((double)(int64_t)sum.high * 0x1p32 + (double)(int64_t)sum.middle) * 0x1p32 + low;
    double value = units * 0x1p-116 * fa_f64_of_bits(level + FA_BINNED_BINADE);
    return fa_f64_of_bits(fa_f64_bits(value) | (~sum.low & FA_BINNED_TOUCHED));
}
