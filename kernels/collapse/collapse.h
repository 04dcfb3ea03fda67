/* Collapse: rounds binned sums to plain f64 ones. Any thread may launch it, on arrays that the caller
 * owns. */
#pragma once

#include "kernels/op.h"

/* The two may overlap, if `sum` does not begin after `binned`. */
typedef struct fa_collapse_args {
    size_t count;
    const fa_binned *binned;
    double *sum;
} fa_collapse_args;

/* clang-format off */
#define FA_COLLAPSE_PARAMS(binned) {FA_DENSE, {{"binned", FA_INPUT, binned}, {"sum", FA_OUTPUT, FA_F64}}}
/* clang-format on */

bool fa_collapse_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_collapse_make_sample(fa_sample *sample, fa_error *err);
void fa_collapse_evaluate_reference(fa_sample *sample);
void fa_collapse_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
