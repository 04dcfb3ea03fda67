/* Quantize: moves a tensor towards the values that a round wants, by a delta of one byte for each element,
 * and keeps what that leaves out. Any thread may launch it, on arrays that the caller owns.
 *
 *     t = wanted + r                       held to the model's range
 *     s = max |t - x| / 127                over a block, as fa_quantize_scale rounds it
 *     c = (t - x) (1 / s)                  to the nearest whole number from -127 to 127
 *     x = x + s c                          in f32 and then in the model's type, or in f64 for an f64 model
 *     r = t - x
 *
 * A code that would take x out of its type's range is one nearer to zero. Clients repeat the fourth line, so
 * it is part of the protocol. Every kernel takes the same steps, and so gives the same bits. */
#pragma once

#include "kernels/step/step.h"

#define FA_OP_QUANTIZE "Quantize"

/* clang-format off */
#define FA_QUANTIZE_PARAMS(model) \
    {FA_BLOCKS, {{"wanted", FA_INPUT, (model) == FA_F64 ? FA_F64 : FA_F32}, {"model", FA_OUTPUT, model}}}
/* clang-format on */

enum {
    FA_QUANTIZE_BLOCK = 128,
    FA_QUANTIZE_MAX_CODE = 127,
    FA_QUANTIZE_SCALE_BITS = 16, /* so that a scale times a code is exact in f32 */
};

/* Between these, a scale times a code is a normal f32. */
#define FA_QUANTIZE_MIN_SCALE 0x1p-126
#define FA_QUANTIZE_MAX_SCALE 0x1p120
/* The scale of a block that stays as it is. Adding +0 would turn a value of -0 into +0. */
#define FA_QUANTIZE_NO_CHANGE (-0.0F)

/* The piece begins a block. All values are finite, and pointers may have any alignment. */
typedef struct fa_quantize_args {
    size_t count;
    const void *wanted; /* in fa_step_state_dtype of the model's type */
    void *remainders;   /* in that type too; NULL if `wanted` are master weights, which lose nothing */
    void *model;
    void *scales; /* an f32 for each block */
    int8_t *codes;
    double *peak; /* gets the largest magnitude in the new model */
} fa_quantize_args;

bool fa_quantize_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_quantize_make_sample(fa_sample *sample, fa_error *err);
void fa_quantize_evaluate_reference(fa_sample *sample);
void fa_quantize_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
