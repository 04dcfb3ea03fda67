/* Merge: adds one sum to another of its type. Any thread may launch it, on arrays that the caller owns. */
#pragma once

#include "kernels/op.h"

/* Exact and binned sums become just what folding the other's updates would have made them. Floats are rounded
 * once more. Pointers are aligned to their elements. */
typedef struct fa_merge_args {
    size_t count;
    const void *other;
    void *sum;
} fa_merge_args;

/* clang-format off */
#define FA_MERGE_PARAMS(sum) {FA_DENSE, {{"other", FA_INPUT, sum}, {"sum", FA_OUTPUT, sum}}}
#define FA_SUMS_AND_BINNED(X, ...) FA_SUMS(X, __VA_ARGS__) X(FA_BINNED, __VA_ARGS__)
#define FA_EVERY_SUM(X, ...) FA_SUMS_AND_BINNED(X, __VA_ARGS__) X(FA_EXACT, __VA_ARGS__)
/* clang-format on */

/* `sent` is a tensor of a relay's partial sum, or NULL. */
bool fa_merge_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_merge_make_sample(fa_sample *sample, fa_error *err);
void fa_merge_evaluate_reference(fa_sample *sample);
void fa_merge_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
