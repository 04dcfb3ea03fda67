/* Expand's samples, and its two evaluators. The sample's `keys` are the key, and its `values` the first
 * counter block's two numbers. A mask has four bytes for each element, and one more if it is awkward.
 *
 * The reference follows FIPS 197 a byte at a time. It looks up tables, so it is not for real keys. */
#include "kernels/expand/expand.h"

#include <string.h>

#include "core/checked.h"

enum {
    ROUNDS = 14,
    BLOCK = FA_EXPAND_BLOCK_BYTES,
    KEY = FA_EXPAND_KEY_BYTES,
};

typedef struct {
    uint8_t substitute[256];
    uint8_t round_keys[(ROUNDS + 1) * BLOCK];
} cipher;

static uint64_t *counter_of(const fa_sample *sample)
{
    return fa_array_at(&sample->values, 0, 0);
}

bool fa_expand_make_sample(fa_sample *sample, fa_error *err)
{
    size_t size = sample->plan.elements * sizeof(uint32_t) + (sample->plan.awkward && sample->plan.fresh);
    if (!fa_array_create(&sample->keys, FA_U8, 1, KEY, err) ||
        !fa_array_create(&sample->values, FA_U64, 1, 2, err) ||
        !fa_array_create(&sample->output, FA_U8, 1, size, err)) {
        return false;
    }
    fa_array_fill(&sample->keys, sample, fa_sample_draw);
    counter_of(sample)[0] = fa_sample_random(sample);
    /* The count soon carries into its upper half. */
    counter_of(sample)[1] = (fa_sample_random(sample) >> 1 | UINT32_MAX) - sample->plan.seed % 40;
    sample->input_bytes = size; /* so that the benchmark gives the rate of the mask */
    return true;
}

static uint8_t times_two(uint8_t value)
{
    return (uint8_t)(value << 1 ^ (value >> 7) * 0x1b);
}

/* The S-box is an affine map of the inverse in GF(256), where the powers of 3 are all the other elements. */
static void fill_substitutes(cipher *self)
{
    uint8_t powers[255] = {1};
    for (size_t i = 1; i < 255; i++) {
        powers[i] = powers[i - 1] ^ times_two(powers[i - 1]);
    }
    self->substitute[0] = 0x63;
    for (size_t i = 0; i < 255; i++) {
        unsigned inverse = powers[(255 - i) % 255];
        unsigned spread = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;
        self->substitute[powers[i]] = (uint8_t)(spread ^ spread >> 8 ^ 0x63);
    }
}

static void fill_round_keys(cipher *self, const uint8_t *key)
{
    uint8_t *bytes = memcpy(self->round_keys, key, KEY);
    for (size_t at = KEY; at < sizeof self->round_keys; at += 4) {
        for (size_t i = 0; i < 4; i++) {
            uint8_t byte = bytes[at - 4 + (at % KEY == 0 ? (i + 1) % 4 : i)];
            bytes[at + i] = bytes[at - KEY + i] ^ (at % BLOCK == 0 ? self->substitute[byte] : byte);
        }
        bytes[at] ^= (uint8_t)(at % KEY == 0 ? 1 << (at / KEY - 1) : 0);
    }
}

static void encrypt_block(const cipher *self, uint8_t *state)
{
    for (size_t i = 0; i < BLOCK; i++) {
        state[i] ^= self->round_keys[i];
    }
    for (size_t round = 1; round <= ROUNDS; round++) {
        uint8_t shifted[BLOCK];
        for (size_t i = 0; i < BLOCK; i++) {
            shifted[i] = self->substitute[state[(i + 4 * (i % 4)) % BLOCK]];
        }
        for (size_t i = 0; i < BLOCK; i++) {
            const uint8_t *column = shifted + i / 4 * 4;
            uint8_t next = column[(i + 1) % 4];
            uint8_t mixed = times_two(shifted[i] ^ next) ^ next ^ column[(i + 2) % 4] ^ column[(i + 3) % 4];
            state[i] = (round < ROUNDS ? mixed : shifted[i]) ^ self->round_keys[round * BLOCK + i];
        }
    }
}

void fa_expand_evaluate_reference(fa_sample *sample)
{
    cipher aes;
    fill_substitutes(&aes);
    fill_round_keys(&aes, sample->keys.data);
    for (size_t at = 0; at < sample->output.count; at += BLOCK) {
        const uint64_t numbers[] = {counter_of(sample)[0], counter_of(sample)[1] + at / BLOCK};
        uint8_t block[BLOCK];
        for (size_t i = 0; i < BLOCK; i++) {
            block[i] = (uint8_t)(numbers[i / 8] >> (56 - 8 * (i % 8)));
        }
        encrypt_block(&aes, block);
        memcpy(sample->output.data + at, block, fa_min(BLOCK, sample->output.count - at));
    }
}

/* A failure shows as a wrong mask. */
void fa_expand_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    size_t piece = fa_round_up(sample->plan.piece * sizeof(uint32_t), BLOCK);
    bool failed = false;
    for (size_t at = 0; at < sample->output.count; at += piece) {
        fa_expand_args args = {.size = fa_min(piece, sample->output.count - at),
                               .key = sample->keys.data,
                               .stream = counter_of(sample)[0],
                               .first_block = counter_of(sample)[1] + at / BLOCK,
                               .mask = sample->output.data + at,
                               .failed = &failed};
        kernel->launch(&(fa_launch){.expand = &args});
    }
}
