/* Norm: the sum of the squares of a piece's delta, in f64. Any thread may launch it, on arrays that the
 * caller owns.
 *
 * The order of the additions is part of the op, so that every kernel gives the same bits. Element i goes to
 * lane i % FA_NORM_LANES, nothing is fused, and the lanes are added up from the first. */
#pragma once

#include "kernels/op.h"

#define FA_OP_NORM "Norm"

enum {
    FA_NORM_LANES = 16
};

struct fa_norm_args {
    size_t count;
    const void *values;
    const void *base;    /* full weights only: what they are a delta from */
    const float *scales; /* blocks only, where the piece starts on a block's boundary */
    size_t block;
    double unit; /* each delta is multiplied by it: a power of two that keeps the squares in range */
    double *squares;
};
typedef struct fa_norm_args fa_norm_args;

/* Indices do not repeat, so the values of a sparse or row tensor are measured as a dense delta. */
/* clang-format off */
#define FA_DELTA_NORM(wire) {FA_DENSE, {{"values", FA_INPUT, wire}, {"squares", FA_OUTPUT, FA_F64}}}
#define FA_WEIGHTS_NORM(wire, base) \
    {FA_DENSE, {{"values", FA_INPUT, wire}, {"base", FA_INPUT, base}, {"squares", FA_OUTPUT, FA_F64}}}
#define FA_BLOCKS_NORM(wire) \
    {FA_BLOCKS, {{"values", FA_INPUT, wire}, {"scales", FA_INPUT, FA_F32}, {"squares", FA_OUTPUT, FA_F64}}}

#define FA_NORM_PAIRS(X, ...) \
    FA_FLOATS_AND_SUMS(X, __VA_ARGS__) FA_FLOATS(X, FA_F16, __VA_ARGS__) FA_FLOATS(X, FA_BF16, __VA_ARGS__)

/* clang-format on */

bool fa_norm_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_norm_make_sample(fa_sample *sample, fa_error *err);
void fa_norm_evaluate_reference(fa_sample *sample);
void fa_norm_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
