/* Gram: the inner product of every pair of rows. Any thread may launch it, on arrays that the caller owns. */
#pragma once

#include "kernels/op.h"

#define FA_OP_GRAM "Gram"

/* products[i * rows + j] += row i . row j, for j <= i. The rest of `products` is left alone. Sizes are below
 * 2^31. */
typedef struct fa_gram_args {
    size_t rows, columns;
    size_t stride; /* elements from one row to the next */
    const double *values;
    double *products;
} fa_gram_args;

/* clang-format off */
#define FA_GRAM_PARAMS(type) {FA_DENSE, {{"values", FA_INPUT, type}, {"products", FA_OUTPUT, type}}}
#define FA_GRAM_TYPES(X, ...) X(FA_F64, __VA_ARGS__)
/* clang-format on */

/* `sent` has the type of the rows. */
bool fa_gram_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_gram_make_sample(fa_sample *sample, fa_error *err);
void fa_gram_evaluate_reference(fa_sample *sample);
void fa_gram_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
