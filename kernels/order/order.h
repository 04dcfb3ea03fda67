/* Order: sorts each column of a matrix, and sums the values in its middle. Any thread may launch it, on
 * arrays that the caller owns. */
#pragma once

#include "core/checked.h"
#include "kernels/op.h"

#define FA_OP_ORDER "Order"

/* Row k is update k's values, none of which is NaN. Of each column `rows - 2 * dropped` values are summed,
 * which is at least one. The sum starts at +0, so it does not depend on the sign of a zero, and it has the
 * same bits for any order of the rows, from every kernel. */
typedef struct fa_order_args {
    size_t rows, columns;
    size_t stride; /* elements from one row to the next */
    const void *values;
    size_t dropped; /* from each end */
    bool nearest;   /* floats: keep those nearest the median instead, and the lower of two that are as near */
    void *room; /* fa_order_room(rows) bytes, aligned to 64; it grows with the round, as no workspace may */
    void *sum;
} fa_order_args;

enum {
    FA_ORDER_GROUP = 8 /* rows that are sorted together in registers */
};

static inline size_t fa_order_room(size_t rows)
{
    return fa_round_up(rows, FA_ORDER_GROUP) * 64;
}

/* clang-format off */
#define FA_ORDER_PARAMS(type, sum) {FA_DENSE, {{"values", FA_INPUT, type}, {"sum", FA_OUTPUT, sum}}}
#define FA_ORDER_FLOATS(X, ...) FA_SUMS(X, FA_F64, __VA_ARGS__)
/* clang-format on */

/* `sent` has the type of the matrix. */
bool fa_order_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_order_make_sample(fa_sample *sample, fa_error *err);
void fa_order_evaluate_reference(fa_sample *sample);
void fa_order_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
