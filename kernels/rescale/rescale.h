/* Rescale: turns a sum of words, whose masks are gone, into a weighted sum of deltas. Any thread may launch
 * it, on arrays that the caller owns. */
#pragma once

#include "kernels/op.h"

#define FA_OP_RESCALE "Rescale"

/* sum += value * s, where s is the word as a signed integer, and the product is held within `limit` of 0.
 * Nothing is fused, so every kernel gives the same bits. Pointers are aligned to their elements. */
typedef struct fa_rescale_args {
    size_t count;
    const void *words;
    /* With S a quarter of the words' span, an s beyond S becomes 2S - s, and one below -S becomes -2S - s.
     * So words that are near each other modulo their size give sums that are near each other. */
    bool reflects;
    double value, limit; /* both finite */
    bool overwrite;      /* `sum` holds nothing yet, and must not be read */
    void *sum;
} fa_rescale_args;

/* clang-format off */
#define FA_RESCALE_PARAMS(word, sum) {FA_DENSE, {{"words", FA_INPUT, word}, {"sum", FA_OUTPUT, sum}}}
#define FA_NARROW_WORDS_AND_SUMS(X, ...) X(FA_U32, FA_F64, __VA_ARGS__) X(FA_U32, FA_F32, __VA_ARGS__)
#define FA_WORDS_AND_SUMS(X, ...) \
    FA_NARROW_WORDS_AND_SUMS(X, __VA_ARGS__) X(FA_U64, FA_F64, __VA_ARGS__) X(FA_U64, FA_F32, __VA_ARGS__)
/* clang-format on */

/* `sent` has the type of the words, and `accumulate` is that of the sum. */
bool fa_rescale_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_rescale_make_sample(fa_sample *sample, fa_error *err);
void fa_rescale_evaluate_reference(fa_sample *sample);
void fa_rescale_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
