/* Turns masked updates into a round's sums, a group at a time. One pass takes each tile of the model through
 * the sum of the survivors' words, the removal of the masks and the rescaling, so it needs no memory beyond
 * the team's scratch. Only the thread that has the combiner may call it. */
#pragma once

#include "server/aggregate/rules/masked.h"
#include "server/aggregate/rules/rule.h"

/* The groups' survivors must be in the update buffer, which this reorders. After a failure the sums are of no
 * use. */
bool fa_unmask(const fa_rule_context *rule, const fa_unmasked_group *groups, size_t count, fa_error *err);

/* Returns the memory that it takes. */
uint64_t fa_unmask_bytes(const fa_schema *schema);
