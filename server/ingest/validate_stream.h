/* Checks a payload as its bytes go by, while they are in cache, however they are cut up. A validator belongs
 * to the thread that receives the payload.
 *
 * Two questions need more than one look: whether unsorted indices repeat, and whether a large delta takes its
 * own element out of range. The validator marks those parts for fa_validate_staged. */
#pragma once

#include "server/ingest/update.h"

typedef struct {
    fa_staged_update *update;
    const fa_tensor_notes *base; /* of the round's model; if NULL, deltas are not checked against it */

    size_t part;
    bool in_values; /* or still in its keys */
    uint64_t done;  /* keys or values */
    int64_t last_index;
    fa_sum_keys keys;                /* of the sum at hand */
    uint8_t carry[sizeof(fa_exact)]; /* an element that was cut in two */
    size_t carried;
} fa_validator;

void fa_validator_init(fa_validator *validator, fa_staged_update *update, const fa_tensor_notes *base);
/* Any update may be stale by the time it is whole, so the sums must have room for its base's values too. */
bool fa_validator_base(const fa_validator *validator, const fa_entry **at_fault, fa_error *err);

/* The bytes must not go past the payload's end. After a refusal, `part` is the tensor at fault. */
bool fa_validator_feed(fa_validator *validator, const uint8_t *data, size_t size, fa_error *err);
