/* The mean of an f16 or bf16 tensor, with its rounding remainder carried to the next round. Without that, a
 * step of under half an ulp would be rounded away in every round, and the tensor would never move. Under
 * --download-compression the Quantize op does the rounding instead, and carries the same remainders.
 *
 * The caller owns all of the arrays. Any thread may call this, on a range that no other thread is using. */
#pragma once

#include "fedagg/kernel.h"

/* Does what the Mean op does, but first adds each element's remainder, and then stores what this rounding
 * leaves over. Returns the largest magnitude among the new values. docs/reference/numerics.md gives the
 * formula. */
double fa_mean_with_remainder(const fa_mean_args *args, fa_dtype model, fa_dtype sum, float *remainders);

/* Copies a model's values into the type of their remainders, in which a mean is not yet rounded to 16 bits.
 */
void fa_widen_to_state(fa_dtype model, const void *values, size_t count, void *wide);
