/* Peak: the largest magnitude in what was sent, which shows whether it is finite and in range. Any thread may
 * launch it, on arrays that the caller owns. */
#pragma once

#include "kernels/op.h"

/* clang-format off */
#define FA_PEAK_PARAMS(wire) {FA_DENSE, {{"values", FA_INPUT, wire}, {"peak", FA_OUTPUT, FA_F64}}}
/* clang-format on */

#define FA_FLOATS_AND_BOOL(X, ...) FA_FLOATS(X, __VA_ARGS__) X(FA_BOOL, __VA_ARGS__)

bool fa_peak_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_peak_make_sample(fa_sample *sample, fa_error *err);
void fa_peak_evaluate_reference(fa_sample *sample);
void fa_peak_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
