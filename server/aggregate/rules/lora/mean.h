/* Closes one pair: it stacks the factors of the buffered updates, truncates the weighted mean of their
 * products to the model's rank, and leaves the new factors in the aggregate. Several threads may each close a
 * different pair at once. */
#pragma once

#include "server/aggregate/rules/lora/pairs.h"
#include "server/aggregate/rules/rule.h"

/* The sizes of a pair, or bounds on those of several. */
typedef struct {
    uint64_t rank, in, out;
} fa_lora_sizes;

/* Squared Frobenius norms. */
typedef struct {
    double whole; /* of the mean */
    double lost;  /* of what the truncation left out */
} fa_lora_squares;

/* Returns the memory for closing such a pair. */
uint64_t fa_lora_mean_bytes(fa_lora_sizes sizes, uint64_t updates);

/* `memory` has that many bytes, and `scratch` is a team member's. The buffer has at least one update. It
 * fails only if a staged file cannot be read. */
bool fa_lora_mean(const fa_rule_context *rule, const fa_lora_pair *pair, void *memory, void *scratch,
                  fa_lora_squares *squares, fa_error *err);
