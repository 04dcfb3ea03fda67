/* Mean: turns a tensor's sum into its next value. Any thread may launch it, on arrays that the caller
 * owns. */
#pragma once

#include "kernels/op.h"

/* clang-format off */
#define FA_MEAN_PARAMS(model, sum) {FA_DENSE, {{"sum", FA_INPUT, sum}, {"model", FA_OUTPUT, model}}}
/* clang-format on */

bool fa_mean_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_mean_make_sample(fa_sample *sample, fa_error *err);
void fa_mean_evaluate_reference(fa_sample *sample);
void fa_mean_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
