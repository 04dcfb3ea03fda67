/* Noise on vectors, with no branch and no table. The logarithm, sine and cosine are Taylor series, over
 * ranges short enough that the first term left out is below 2^-53.
 *
 * Include it after an instruction set's header. */
#pragma once

#include <string.h>

#include "kernels/noise/scalar.h"

/* One vector, as the operators and as the instruction set see it. */
typedef double reals __attribute__((vector_size(sizeof(fa_vector))));
typedef uint64_t words __attribute__((vector_size(sizeof(fa_vector))));
typedef union {
    reals values;
    fa_vector vector;
} either;

#define BITS_OF_ONE UINT64_C(0x3ff0000000000000)
#define BITS_OF_ROOT_HALF UINT64_C(0x3fe6a09e667f3bcd)
#define BITS_OF_2_TO_52 UINT64_C(0x4330000000000000)
#define FRACTION_BITS ((UINT64_C(1) << 52) - 1)

enum {
    NOISE_TILE = 128 /* pairs */
};

FA_SIMD fa_vector vector_of(reals values)
{
    return (either){.values = values}.vector;
}

FA_SIMD reals reals_of(fa_vector vector)
{
    return (either){.vector = vector}.values;
}

FA_SIMD reals fraction_at(const uint64_t *random)
{
    words bits;
    memcpy(&bits, random, sizeof bits);
    return (reals)(bits >> 12 | BITS_OF_ONE) - 1;
}

/* Highest power first. */
FA_SIMD reals polynomial(reals x, const double *coefficients, size_t count)
{
    fa_vector sum = fa_vector_splat(coefficients[0]);
#pragma GCC unroll 16
    for (size_t k = 1; k < count; k++) {
        sum = fa_vector_multiply_add(sum, vector_of(x), fa_vector_splat(coefficients[k]));
    }
    return reals_of(sum);
}

/* x is 2^e m, with m within a factor of sqrt(2) of 1, and ln m is 2 atanh((m - 1) / (m + 1)). */
FA_SIMD reals logarithm(reals x)
{
    static const double series[] = {2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11,
                                    2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3,  2};
    words shifted = (words)x + (BITS_OF_ONE - BITS_OF_ROOT_HALF);
    reals exponent = (reals)(shifted >> 52 | BITS_OF_2_TO_52) - (0x1p52 + 1023);
    reals mantissa = (reals)((shifted & FRACTION_BITS) + BITS_OF_ROOT_HALF);
    reals ratio = (mantissa - 1) / (mantissa + 1);
    return exponent * M_LN2 + ratio * polynomial(ratio * ratio, series, FA_COUNT(series));
}

FA_SIMD reals sine(reals x)
{
    static const double series[] = {-1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880,
                                    -1.0 / 5040,          1.0 / 120,        -1.0 / 6,        1};
    return x * polynomial(x * x, series, FA_COUNT(series));
}

FA_SIMD reals cosine(reals x)
{
    static const double series[] = {1.0 / 20922789888000,
                                    -1.0 / 87178291200,
                                    1.0 / 479001600,
                                    -1.0 / 3628800,
                                    1.0 / 40320,
                                    -1.0 / 720,
                                    1.0 / 24,
                                    -1.0 / 2,
                                    1};
    return polynomial(x * x, series, FA_COUNT(series));
}

FA_SIMD void add_product(double *sum, reals a, reals b)
{
    fa_vector before = fa_vector_load(FA_F64, sum);
    fa_vector_store(FA_F64, sum, fa_vector_multiply_add(vector_of(a), vector_of(b), before));
}

FA_SIMD void add_pairs(const fa_noise_args *args, size_t pairs, size_t i, reals root)
{
    words turn;
    memcpy(&turn, args->random + 2 * pairs + i, sizeof turn);
    reals radius = (reals)((words)(root * args->deviation) ^ turn >> 1 << 63);
    reals angle = (fraction_at(args->random + 2 * pairs + i) - (0.5 - 0x1p-53)) * M_PI_2;
    words along = (words)cosine(angle);
    words across = (words)sine(angle);
    words swap = (along ^ across) & -(turn & 1);
    add_product(args->sum + i, radius, (reals)(along ^ swap));
    add_product(args->sum + pairs + i, radius, (reals)(across ^ swap));
}

/* A pair's steps make one long chain. In two shorter loops, the CPU overlaps more of the chains. */
FA_SIMD void add_noise(const fa_launch *launch, fa_dtype sum)
{
    (void)sum;
    const fa_noise_args args = *launch->noise;
    size_t pairs = fa_noise_pairs(args.count);
    size_t whole = args.count / 2 / FA_LANES * FA_LANES;
    for (size_t first = 0; first < whole; first += NOISE_TILE) {
        size_t vectors = fa_min(whole - first, NOISE_TILE) / FA_LANES;
        reals roots[NOISE_TILE / FA_LANES];
        for (size_t k = 0; k < vectors; k++) {
            const uint64_t *random = args.random + first + k * FA_LANES;
            reals uniform = fraction_at(random) + (fraction_at(random + pairs) + 0x1p-53) * 0x1p-52;
            roots[k] = reals_of(fa_vector_root(vector_of(-2 * logarithm(uniform))));
        }
        for (size_t k = 0; k < vectors; k++) {
            add_pairs(&args, pairs, first + k * FA_LANES, roots[k]);
        }
    }
    fa_noise_from(&args, whole);
}

FA_REGISTER_SIMD_1(fa_noise, FA_OP_NOISE, FA_NOISE_PARAMS, FA_NOISE_SUMS, add_noise);
