/* Which of a model's tensors are LoRA factors, and how they pair up. A is [rank, in...] and B is
 * [out, rank, 1...], so a convolution's factors are matrices too. These functions keep no state, and any
 * thread may call them. */
#pragma once

#include "server/ingest/update.h"

typedef struct {
    const fa_entry *a, *b;
    bool is_embedding; /* peft starts its A at zero and its B at random, which is the reverse of a layer */
} fa_lora_pair;

/* Whether the tensor is a factor, and if so which axis is its rank: 0 for A, and 1 for B. */
bool fa_lora_is_factor(const fa_tensor *tensor, uint8_t *axis);

/* Returns the length of each of a factor's vectors: `in` for A, and `out` for B. */
uint64_t fa_lora_length(const fa_tensor *factor, uint8_t axis);

/* Returns the rank at which an update has that factor. */
uint64_t fa_lora_sent_rank(const fa_part *factor);

/* Fails unless the model has a pair that is trained, and every tensor that is named like a factor is in one.
 */
bool fa_lora_check_model(const fa_schema *schema, fa_error *err);

/* Whether that entry of a checked model is the A of a pair that is trained. */
bool fa_lora_pair_of(const fa_schema *schema, const fa_entry *entry, fa_lora_pair *pair);

/* Fails if an update, which has every factor, has a pair whose ranks differ. */
bool fa_lora_check_ranks(const fa_staged_update *update, const fa_entry **at_fault, fa_error *err);
