/* Truncate: the leading singular values and vectors of a sum of outer products, which is never formed. Any
 * thread may launch it, on arrays that the caller owns. */
#pragma once

#include "core/checked.h"
#include "kernels/op.h"

#define FA_OP_TRUNCATE "Truncate"

/* The matrix has `rows` and `columns`, and is the sum over k of the outer product of left[k] and right[k].
 * Each array holds its vectors back to back, and has fewer than 2^31 elements. Every size is at least 1, and
 * no input is beyond FA_LARGEST_FACTOR. */
typedef struct fa_truncate_args {
    size_t terms, rows, columns;
    double *left, *right; /* `terms` vectors each, which the kernel destroys */
    double *values;       /* gets fa_truncate_rank singular values, largest first */
    size_t kept;          /* at most fa_truncate_rank */
    /* Each gets `kept` orthonormal vectors, whose signs are the kernel's choice. Those of a singular value
     * that is 0 but for rounding are only finite. */
    double *left_vectors, *right_vectors;
    double *room; /* fa_truncate_room elements */
} fa_truncate_args;

/* No sum of squares of products of these can overflow. */
#define FA_LARGEST_FACTOR 1e60

enum {
    FA_TRUNCATE_BLOCK = 32 /* vectors that a QR decomposition takes at once */
};

/* Returns the highest rank that such a matrix can have. */
static inline size_t fa_truncate_rank(size_t terms, size_t rows, size_t columns)
{
    return fa_min(terms, fa_min(rows, columns));
}

/* Returns the size of the room, in elements. It never shrinks as an argument grows. */
static inline size_t fa_truncate_room(size_t terms, size_t rows, size_t columns)
{
    size_t left = fa_min(terms, rows), right = fa_min(terms, columns), rank = fa_min(left, right);
    size_t work = fa_max(4 * rank * rank, (left + right) * terms) + 4 * FA_TRUNCATE_BLOCK * terms;
    return left * right + (left + right) * (rank + FA_TRUNCATE_BLOCK) + 8 * rank + work;
}

/* clang-format off */
#define FA_TRUNCATE_PARAMS(type) {FA_DENSE, {{"factors", FA_INPUT, type}, {"vectors", FA_OUTPUT, type}}}
#define FA_TRUNCATE_TYPES(X, ...) X(FA_F64, __VA_ARGS__)
/* clang-format on */

/* `sent` has the type of the factors. */
bool fa_truncate_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_truncate_make_sample(fa_sample *sample, fa_error *err);
void fa_truncate_evaluate_reference(fa_sample *sample);
void fa_truncate_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
