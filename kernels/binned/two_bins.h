/* A short cut for the commonest binned fold: f32 values of ordinary size, weighted by numbers of samples.
 * Include it after an instruction set's header.
 *
 * Such a weight has so few bits that its product with an f32 is exact, and can be fused with the addition
 * that follows. If every term of a tile is also from 2^-22 to 2^10, which is one level, and is a whole number
 * of that level's middle unit, 2^-53, then there is no level to find and no low slice to take. All of that
 * shows in the magnitudes of the values alone. The bits are those of the general fold, in half the
 * instructions. */
#pragma once

#include "kernels/binned/fold.h"
#include "kernels/binned/lanes.h"

#define ORDINARY_LEVEL (31 * FA_BINNED_STEP)
#define ORDINARY_HIGH_ROUNDER (ORDINARY_LEVEL + FA_BINNED_ROUNDER)
#define ORDINARY_MIDDLE_ROUNDER (ORDINARY_HIGH_ROUNDER - FA_BINNED_STEP)

/* The values that qualify, as the bits of their magnitudes. It is empty if `least` is above `most`. */
typedef struct {
    uint32_t least, most;
} two_bin_range;

#define NO_TWO_BIN_RANGE ((two_bin_range){1, 0})

FA_INLINE uint32_t f32_bits(double value)
{
    return (fa_element){.f32 = (float)value}.u32;
}

FA_INLINE two_bin_range find_two_bin_range(const double *weights, size_t batch)
{
    double least = 0;
    double most = INFINITY;
    for (size_t k = 0; k < batch; k++) {
        uint64_t bits = fa_f64_bits(weights[k]);
        int spare_bits = __builtin_ctzll(bits | UINT64_C(1) << 52);
        /* The bounds on the weight keep `least` and `most` among the normal f32. */
        if (spare_bits < 24 || !(weights[k] >= 0x1p-32 && weights[k] <= 0x1p64)) {
            return NO_TWO_BIN_RANGE;
        }
        double highest_bit = fa_f64_of_bits(bits >> 52 << 52);
        double lowest_bit = highest_bit * 0x1p-52 * (double)(UINT64_C(1) << spare_bits);
        /* The last bit of an f32 that is at least 2^n is worth at least 2^(n - 23). */
        least = fmax(least, fmax(0x1p-22 / highest_bit, 0x1p-30 / lowest_bit));
        most = fmin(most, 0x1p10 / weights[k]);
    }
    return (two_bin_range){f32_bits(least),
                           f32_bits(most) - 1}; /* one less, as it may have been rounded up */
}

/* Whether `count` elements from `at` qualify. That is an even number of vectors. */
FA_SIMD bool fits_two_bins(fa_binned_run run, size_t at, size_t count, two_bin_range range)
{
    /* Doubling drops the sign, and a value below the range wraps around to above it. */
    fa_half_words width = (fa_half_words){0} + 2 * (range.most - range.least);
    fa_half_words furthest = width;
    for (size_t k = 0; k < run.batch; k++) {
#pragma GCC unroll 2
        for (size_t i = 0; i < count; i += 2 * FA_LANES) {
            fa_half_words bits;
            memcpy(&bits, fa_input_at(FA_F32, run.values[k], at + i), sizeof bits);
            furthest = fa_half_words_max(furthest, bits + bits - 2 * range.least);
        }
    }
    fa_words misfits = (fa_words)(furthest ^ width);
    if (!run.overwrite) {
        fa_words tags = {0};
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i += FA_LANES) {
            tags |= fa_bins_load(run.sums + at + i).low ^ (ORDINARY_LEVEL | FA_BINNED_TOUCHED);
        }
        misfits |= tags & ~FA_BINNED_COUNT;
    }
    return !fa_words_any(misfits);
}

FA_SIMD fa_reals fused_multiply_add(fa_reals a, fa_reals b, fa_reals c)
{
    return (fa_lanes){fa_vector_multiply_add((fa_lanes){.reals = a}.vector, (fa_lanes){.reals = b}.vector,
                                             (fa_lanes){.reals = c}.vector)}
        .reals;
}

enum {
    TWO_BIN_VECTORS = 16 / FA_LANES
};

/* Folds TWO_BIN_VECTORS of elements that qualify. Each slice is added as the bits of a rounded term, so the
 * totals start at minus the bits of all the rounders. */
FA_SIMD void fold_two_bins(fa_binned_run run, size_t at, size_t ahead, bool stream)
{
    fa_reals high_rounder = fa_reals_splat(fa_f64_of_bits(ORDINARY_HIGH_ROUNDER));
    fa_reals both_rounders = high_rounder + fa_f64_of_bits(ORDINARY_MIDDLE_ROUNDER);
    fa_words high[TWO_BIN_VECTORS];
    fa_words middle[TWO_BIN_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < TWO_BIN_VECTORS; v++) {
        high[v] = (fa_words){0} - run.batch * ORDINARY_HIGH_ROUNDER;
        middle[v] = (fa_words){0} - run.batch * ORDINARY_MIDDLE_ROUNDER;
    }
    for (size_t k = 0; k < run.batch; k++) {
        const float *values = fa_input_at(FA_F32, run.values[k], at);
        fa_prefetch(values, ahead, TWO_BIN_VECTORS * FA_LANES * sizeof *values);
        fa_reals weight = fa_reals_splat(run.weights[k]);
#pragma GCC unroll 4
        for (size_t v = 0; v < TWO_BIN_VECTORS; v++) {
            fa_reals value = (fa_lanes){fa_vector_load(FA_F32, values + v * FA_LANES)}.reals;
            fa_reals rounded = fused_multiply_add(weight, value, high_rounder);
            high[v] += (fa_words)rounded;
            middle[v] += (fa_words)fused_multiply_add(weight, value, both_rounders - rounded);
        }
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < TWO_BIN_VECTORS; v++) {
        fa_binned *place = run.sums + at + v * FA_LANES;
        fa_bins sum = {high[v], middle[v], (fa_words){0} + (ORDINARY_LEVEL | FA_BINNED_TOUCHED)};
        if (!run.overwrite) {
            fa_bins before = fa_bins_load(place);
            sum = (fa_bins){before.high + sum.high, before.middle + sum.middle, before.low};
        }
        fa_bins_store(place, sum, stream);
    }
}
