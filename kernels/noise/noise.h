/* Noise: turns random words into Gaussian noise, by Box and Muller's method, and adds it to a sum. The words
 * are the caller's, so a kernel has no generator and no state. Any thread may launch it.
 *
 * Three words a, b and c give a pair of values. With f(w) the top 52 bits of w as a fraction:
 *
 *     radius = sqrt(-2 ln u), where u = f(a) + (f(b) + 2^-53) 2^-52, rounded once
 *     angle  = (f(c) - 1/2 + 2^-53) pi/2
 *     pair   = radius (cos angle, sin angle), swapped if c has bit 0, and negated if it has bit 1
 *
 * The second word is for the tails: they reach 12.06 deviations, where one word would end them at 8.6. The
 * angle covers a quarter of the circle, which needs no reduction, and the two bits choose the quarter. */
#pragma once

#include "kernels/op.h"

#define FA_OP_NOISE "Noise"

/* clang-format off */
#define FA_NOISE_PARAMS(sum) {FA_DENSE, {{"random", FA_INPUT, FA_U64}, {"sum", FA_OUTPUT, sum}}}
#define FA_NOISE_SUMS(X, ...) X(FA_F64, __VA_ARGS__)
/* clang-format on */

/* `random` has every pair's a, then every b, then every c. Pair i goes to sum[i] and to sum[pairs + i], and
 * the last has no second place if the count is odd. */
typedef struct fa_noise_args {
    size_t count;
    const uint64_t *random;
    double deviation;
    double *sum;
} fa_noise_args;

static inline size_t fa_noise_pairs(size_t count)
{
    return count - count / 2;
}

static inline size_t fa_noise_words(size_t count)
{
    return 3 * fa_noise_pairs(count);
}

bool fa_noise_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_noise_make_sample(fa_sample *sample, fa_error *err);
void fa_noise_evaluate_reference(fa_sample *sample);
void fa_noise_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
