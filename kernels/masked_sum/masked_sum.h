/* MaskedSum: adds a masked update or a mask to a sum of words, or subtracts it, modulo the word size. Any
 * thread may launch it, on arrays that the caller owns. */
#pragma once

#include "kernels/op.h"

#define FA_OP_MASKED_SUM "MaskedSum"

/* Pointers are aligned to their words. */
typedef struct fa_masked_sum_args {
    size_t count;
    const void *words;
    bool subtract;
    void *sum;
} fa_masked_sum_args;

/* clang-format off */
#define FA_MASKED_SUM_PARAMS(word) {FA_DENSE, {{"words", FA_INPUT, word}, {"sum", FA_OUTPUT, word}}}
#define FA_WORDS(X, ...) X(FA_U32, __VA_ARGS__) X(FA_U64, __VA_ARGS__)
/* clang-format on */

/* `accumulate` is the type of word that the model's tensor must be sent in. */
bool fa_masked_sum_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_masked_sum_make_sample(fa_sample *sample, fa_error *err);
void fa_masked_sum_evaluate_reference(fa_sample *sample);
void fa_masked_sum_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
