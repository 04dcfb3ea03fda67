/* Collapse over the operations of kernels/binned/lanes.h. It rounds where fa_binned_value does, and so gives
 * the same bits. */
#pragma once

#include "kernels/binned/lanes.h"
#include "kernels/collapse/scalar.h"

enum {
    COLLAPSE_STRIPES = 4,  /* one core reads memory faster in several streams than in one */
    COLLAPSE_TILE = 8,     /* elements: a line of plain sums */
    COLLAPSE_AHEAD = 1536, /* bytes */
};

#define NARROW_BIAS (UINT64_C(1) << 51)

/* Neither AVX2 nor AVX-512 F converts 64-bit integers. Each half of one is exact as the low bits of an f64,
 * and their sum rounds as the whole would. */
FA_SIMD fa_reals reals_of_counts(fa_words counts)
{
    fa_reals upper = (fa_reals)((counts + (UINT64_C(1) << 63)) >> 32 | fa_f64_bits(0x1p84));
    fa_reals lower = (fa_reals)((counts & UINT32_MAX) | fa_f64_bits(0x1p52));
    return upper - (0x1p84 + 0x1p63 + 0x1p52) + lower;
}

/* In units of 2^52 high units. */
FA_SIMD fa_reals total_of_any_counts(fa_bins sum, fa_words level)
{
    fa_words count = ((sum.low + FA_BINNED_STEP / 2) & FA_BINNED_COUNT) - FA_BINNED_STEP / 2;
    fa_reals low = reals_of_counts(fa_words_if_equal(level, 0, count << 3, count));
    return ((reals_of_counts(sum.high) * 0x1p32 + reals_of_counts(sum.middle)) * 0x1p32 + low) * 0x1p-116;
}

/* A count of 2^-52 `binade`, which with NARROW_BIAS added fits in the fraction of an f64. */
FA_SIMD fa_reals reals_of_narrow(fa_words biased, double binade)
{
    return (fa_reals)(biased | fa_f64_bits(binade)) - 1.5 * binade;
}

/* The counts of fewer than a million terms are narrow. Level 0 has its own low unit, which matters only if
 * the low count is not 0. */
FA_SIMD fa_reals total_of_counts(fa_bins sum, fa_words level)
{
    fa_bins biased = {sum.high + NARROW_BIAS, sum.middle + NARROW_BIAS,
                      (sum.low + NARROW_BIAS) & FA_BINNED_COUNT};
    fa_words wide = (biased.high | biased.middle | biased.low) & -(2 * NARROW_BIAS);
    fa_words subnormal = fa_words_if_equal(level, 0, biased.low ^ NARROW_BIAS, (fa_words){0});
    if (__builtin_expect(fa_words_any(wide | subnormal), false)) {
        return total_of_any_counts(sum, level);
    }
    return reals_of_narrow(biased.high, 1) + reals_of_narrow(biased.middle, 0x1p-32) +
           reals_of_narrow(biased.low, 0x1p-64);
}

FA_SIMD fa_reals value_of_bins(fa_bins sum)
{
    fa_words level = sum.low & FA_BINNED_LEVEL;
    fa_reals value = total_of_counts(sum, level) * (fa_reals)(level + FA_BINNED_BINADE);
    return (fa_reals)((fa_words)value | (~sum.low & FA_BINNED_TOUCHED));
}

FA_SIMD void collapse_tile(const fa_collapse_args *args, size_t first, bool stream)
{
    fa_prefetch(args->binned + first, COLLAPSE_AHEAD, COLLAPSE_TILE * sizeof(fa_binned));
#pragma GCC unroll 2
    for (size_t i = 0; i < COLLAPSE_TILE; i += FA_LANES) {
        fa_lanes value = {.reals = value_of_bins(fa_bins_load(args->binned + first + i))};
        fa_vector_put(args->sum + first + i, value.vector, stream);
    }
}

/* A piece that overwrites its own bins must go in order. Any other goes in stripes, and past the cache. */
FA_SIMD void collapse(const fa_launch *launch, fa_dtype binned)
{
    const fa_collapse_args args = *launch->collapse;
    uintptr_t from = (uintptr_t)args.binned;
    uintptr_t to = (uintptr_t)args.sum;
    bool apart =
        to + args.count * sizeof(double) <= from || from + args.count * fa_element_size(binned) <= to;
    size_t stripe =
        apart && to % FA_CACHE_LINE == 0 ? args.count / COLLAPSE_STRIPES / COLLAPSE_TILE * COLLAPSE_TILE : 0;
    for (size_t first = 0; first < stripe; first += COLLAPSE_TILE) {
        for (size_t at = first; at < COLLAPSE_STRIPES * stripe; at += stripe) {
            collapse_tile(&args, at, true);
        }
    }
    if (stripe > 0) {
        fa_vector_end_stream();
    }
    size_t at = COLLAPSE_STRIPES * stripe;
    for (; at + COLLAPSE_TILE <= args.count; at += COLLAPSE_TILE) {
        collapse_tile(&args, at, false);
    }
    fa_collapse_from(&args, at);
}

FA_REGISTER_SIMD_1(fa_collapse, FA_OP_COLLAPSE, FA_COLLAPSE_PARAMS, FA_BINNED_ALONE, collapse);
