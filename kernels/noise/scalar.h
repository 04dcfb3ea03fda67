/* Noise a pair at a time, on the C library: the reference, and the tail of the SIMD kernels. */
#pragma once

#include <math.h>

#include "kernels/noise/noise.h"
#include "kernels/register.h"

FA_INLINE double fa_noise_fraction(uint64_t word)
{
    return (double)(word >> 12) * 0x1p-52;
}

FA_INLINE void fa_noise_from(const fa_noise_args *args, size_t first_pair)
{
    size_t pairs = fa_noise_pairs(args->count);
    for (size_t i = first_pair; i < pairs; i++) {
        uint64_t turn = args->random[2 * pairs + i];
        double uniform = fa_noise_fraction(args->random[i]) +
                         (fa_noise_fraction(args->random[pairs + i]) + 0x1p-53) * 0x1p-52;
        double radius = (turn & 2 ? -args->deviation : args->deviation) * sqrt(-2 * log(uniform));
        double angle = (fa_noise_fraction(turn) - 0.5 + 0x1p-53) * M_PI_2;
        double along = cos(angle);
        double across = sin(angle);
        args->sum[i] += radius * (turn & 1 ? across : along);
        if (pairs + i < args->count) {
            args->sum[pairs + i] += radius * (turn & 1 ? along : across);
        }
    }
}
