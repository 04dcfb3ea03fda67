/* Expand with the vector AES instructions, which OpenSSL 3.0 does not use for this mode. The file that
 * includes this defines these first:
 *
 *   FA_VAES                    goes before each function
 *   blocks                     a register of AES blocks, as 64-bit lanes
 *   repeat(block)              fills a register with one block
 *   shuffle(v, order)          reorders the bytes within each block
 *   encrypt_round(v, key), encrypt_last(v, key)   one round */
#pragma once

#include <string.h>

#include "kernels/expand/expand.h"

enum {
    ROUNDS = 14,
    IN_FLIGHT = 8, /* registers, to cover the latency of a round */
    REGISTER_BLOCKS = sizeof(blocks) / FA_EXPAND_BLOCK_BYTES,
    STRIDE = IN_FLIGHT * sizeof(blocks),
};

/* The key schedule. When a block's four columns are equal, a last round is just SubWord and an xor. */
FA_VAES void schedule(const uint8_t *key, blocks *round_keys)
{
    __m128i older = _mm_loadu_si128((const void *)key);
    __m128i newer = _mm_loadu_si128((const void *)(key + FA_EXPAND_BLOCK_BYTES));
    round_keys[0] = repeat(older);
    round_keys[1] = repeat(newer);
    for (int round = 2; round <= ROUNDS; round++) {
        bool rotates = round % 2 == 0;
        __m128i last_word = _mm_shuffle_epi8(newer, _mm_set1_epi32(rotates ? 0x0c0f0e0d : 0x0f0e0d0c));
        __m128i next = older ^ _mm_slli_si128(older, 4);
        next ^= _mm_slli_si128(next, 8);
        next ^= _mm_aesenclast_si128(last_word, _mm_set1_epi32(rotates ? 1 << (round / 2 - 1) : 0));
        older = newer;
        newer = next;
        round_keys[round] = repeat(next);
    }
}

/* Writes STRIDE bytes, and returns the counters that follow. Counters are kept in the CPU's byte order. */
FA_VAES blocks encrypt_stride(const blocks *round_keys, blocks counters, char *to)
{
    const blocks big_endian = repeat(_mm_set_epi64x(0x08090a0b0c0d0e0f, 0x0001020304050607));
    blocks states[IN_FLIGHT];
#pragma GCC unroll 8
    for (size_t k = 0; k < IN_FLIGHT; k++) {
        states[k] = shuffle(counters, big_endian) ^ round_keys[0];
        counters += repeat(_mm_set_epi64x(REGISTER_BLOCKS, 0));
    }
#pragma GCC unroll 13
    for (size_t round = 1; round < ROUNDS; round++) {
#pragma GCC unroll 8
        for (size_t k = 0; k < IN_FLIGHT; k++) {
            states[k] = encrypt_round(states[k], round_keys[round]);
        }
    }
#pragma GCC unroll 8
    for (size_t k = 0; k < IN_FLIGHT; k++) {
        blocks result = encrypt_last(states[k], round_keys[ROUNDS]);
        memcpy(to + k * sizeof result, &result, sizeof result);
    }
    return counters;
}

FA_VAES void expand(const fa_launch *launch, fa_dtype byte)
{
    (void)byte;
    const fa_expand_args args = *launch->expand;
    blocks round_keys[ROUNDS + 1];
    schedule(args.key, round_keys);
    blocks counters = {0};
    for (size_t i = 0; i < REGISTER_BLOCKS; i++) {
        counters[2 * i] = args.stream;
        counters[2 * i + 1] = args.first_block + i;
    }
    size_t at = 0;
    for (; at + STRIDE <= args.size; at += STRIDE) {
        counters = encrypt_stride(round_keys, counters, (char *)args.mask + at);
    }
    if (at < args.size) {
        char tail[STRIDE];
        encrypt_stride(round_keys, counters, tail);
        memcpy((char *)args.mask + at, tail, args.size - at);
    }
}
