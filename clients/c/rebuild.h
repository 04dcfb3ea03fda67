/* Rebuilds a tensor from its values in an earlier version and the 8-bit deltas of --download-compression.
 * The arithmetic is fixed to the bit by docs/reference/protocol.md, since the result must match a digest.
 * These functions keep no state, so any thread may call them. */
#pragma once

#include "fedagg/tensor.h"

enum {
    FA_MOST_DELTAS = 7 /* more would be larger than the values themselves, whatever their type */
};

/* One tensor's deltas, oldest first. Each has a scale for every `block` values, and then a code for each. */
typedef struct {
    const fa_tensor *tensor; /* gives the type and the shape */
    uint32_t block, length;
    const void *bytes;
} fa_chain;

/* For a description from outside, whose tensor has been measured. It reads no bytes. */
bool fa_chain_check(const fa_chain *chain, fa_error *err);
uint64_t fa_chain_bytes(const fa_chain *chain);

typedef bool fa_values_taker(void *context, const void *values, uint64_t size, fa_error *err);

/* Gives `take` the new values in order, a few at a time. `base` has the earlier ones. */
bool fa_chain_rebuild(const fa_chain *chain, const void *base, fa_values_taker *take, void *context,
                      fa_error *err);
