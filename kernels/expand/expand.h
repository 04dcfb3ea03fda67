/* Expand: turns a key into part of a mask for secure aggregation. Any thread may launch it, on arrays that
 * the caller owns. */
#pragma once

#include "kernels/op.h"

#define FA_OP_EXPAND "Expand"

enum {
    FA_EXPAND_KEY_BYTES = 32,
    FA_EXPAND_BLOCK_BYTES = 16,
};

/* mask = the key stream of AES-256-CTR, from the counter block that holds `stream` and then `first_block`,
 * each in eight big-endian bytes. */
typedef struct fa_expand_args {
    size_t size; /* in bytes, below 2^31 */
    const uint8_t *key;
    uint64_t stream, first_block;
    void *mask;
    bool *failed; /* set if OpenSSL fails, and otherwise left alone */
} fa_expand_args;

/* clang-format off */
#define FA_EXPAND_PARAMS(byte) {FA_DENSE, {{"key", FA_INPUT, byte}, {"mask", FA_OUTPUT, byte}}}
#define FA_BYTES(X, ...) X(FA_U8, __VA_ARGS__)
/* clang-format on */

/* One kernel serves every type of word. */
bool fa_expand_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_expand_make_sample(fa_sample *sample, fa_error *err);
void fa_expand_evaluate_reference(fa_sample *sample);
void fa_expand_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
