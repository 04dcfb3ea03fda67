/* --aggregator external: the round's updates are shelved for an admin, whose ruling takes their place. */
#pragma once

#include "server/aggregate/combiner.h"

extern const fa_rule fa_rule_external;

/* Stands for exactly these updates, in this order and on these terms. It is never 0. */
uint64_t fa_external_seal(const fa_update_buffer *update_buffer);

/* Makes the ruling the round's one update, so that an optimiser treats it as it would any rule's result.
 * Fails only if its file cannot be read, and may then be given another. */
bool fa_external_adopt(fa_combiner *combiner, fa_staged_update *result, fa_error *err);
