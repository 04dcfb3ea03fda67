/* Peak over the operations of kernels/simd/vector.h. Include it after an instruction set's header.
 *
 * Without their signs, floats are in the same order as their bits, with infinity and then NaN above all that
 * is finite. So an integer maximum does the whole job, and nothing is converted until the end. */
#pragma once

#include "kernels/peak/peak.h"
#include "kernels/peak/scalar.h"
#include "kernels/simd/vector.h"

enum {
    PEAK_REGISTERS = 4,
    PEAK_TILE = PEAK_REGISTERS * sizeof(fa_bits), /* bytes */
    PEAK_AHEAD = 4096,
};

/* Of at least one register's worth of bytes. */
FA_SIMD fa_bits peak_of_each_lane(fa_dtype wire, const char *values, size_t bytes)
{
    fa_bits peaks[PEAK_REGISTERS] = {0};
    size_t at = 0;
    for (; at + PEAK_TILE <= bytes; at += PEAK_TILE) {
        fa_prefetch(values + at, PEAK_AHEAD, PEAK_TILE);
#pragma GCC unroll 4
        for (size_t r = 0; r < PEAK_REGISTERS; r++) {
            peaks[r] = fa_bits_max(wire, peaks[r], values + at + r * sizeof(fa_bits));
        }
    }
    fa_bits peak = peaks[0];
#pragma GCC unroll 4
    for (size_t r = 1; r < PEAK_REGISTERS; r++) {
        peak = fa_bits_max(wire, peak, &peaks[r]);
    }
    /* The last register overlaps the one before it, which does a maximum no harm. */
    for (; at < bytes; at += sizeof(fa_bits)) {
        peak = fa_bits_max(wire, peak, values + fa_min(at, bytes - sizeof(fa_bits)));
    }
    return peak;
}

FA_SIMD void find_peak(const fa_launch *launch, fa_dtype wire)
{
    const fa_peak_args *args = &launch->peak;
    size_t size = fa_element_size(wire);
    if (args->count * size < sizeof(fa_bits)) {
        *args->peak = fa_peak_of(wire, args->values, args->count);
    } else {
        fa_bits lanes = peak_of_each_lane(wire, args->values, args->count * size);
        *args->peak = fa_peak_of(wire, &lanes, sizeof lanes / size);
    }
}

FA_REGISTER_SIMD_1(fa_peak, FA_OP_PEAK, FA_PEAK_PARAMS, FA_FLOATS_AND_BOOL, find_peak);
