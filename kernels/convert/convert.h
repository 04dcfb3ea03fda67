/* Convert: brings what was sent to one float type and one origin, so that updates can be compared. Any thread
 * may launch it, on arrays that the caller owns. */
#pragma once

#include "kernels/op.h"

#define FA_OP_CONVERT "Convert"

/* row = scale * values + share * base, held within `limit` of 0. Nothing is fused, so every kernel gives the
 * same bits. */
typedef struct fa_convert_args {
    size_t count;
    const void *values;
    const void *scales; /* blocks: the values start on a block's boundary, or lie within one block */
    size_t block;
    double scale, share;
    const double *base; /* not read if `share` is 0 */
    double limit;       /* finite in the row's type */
    void *row;
} fa_convert_args;

/* clang-format off */
#define FA_CONVERT_DENSE(wire, row) {FA_DENSE, {{"values", FA_INPUT, wire}, {"row", FA_OUTPUT, row}}}
#define FA_CONVERT_BLOCKS(wire, row) \
    {FA_BLOCKS, {{"values", FA_INPUT, wire}, {"scales", FA_INPUT, FA_F32}, {"row", FA_OUTPUT, row}}}
#define FA_STEPS_INTO_F64(X, ...) FA_STEPS(X, FA_F64, __VA_ARGS__)
/* clang-format on */

/* `accumulate` is the type of the row. */
bool fa_convert_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_convert_make_sample(fa_sample *sample, fa_error *err);
void fa_convert_evaluate_reference(fa_sample *sample);
void fa_convert_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
