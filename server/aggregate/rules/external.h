/* Under --aggregator external, the round's updates are buffered for an admin, whose result takes their place.
 */
#pragma once

#include "server/aggregate/rules/update_buffer.h"

/* Stands for exactly these updates, in this order and on these terms. It is never 0. */
uint64_t fa_external_fingerprint(const fa_update_buffer *update_buffer);
