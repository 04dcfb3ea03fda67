/* Ranks a round's updates by Krum's score: the sum of the squared distances to an update's nearest others. A
 * rule calls it from its `finish`. */
#pragma once

#include "server/aggregate/rules/rule.h"

enum {
    FA_MAX_RANKED = 1024
};

/* Puts the buffer, of 3 to FA_MAX_RANKED updates, in order of score, and of client name where scores are
 * equal. The first `one_by_one` places, at least 1, are filled in turn, each by scoring anew those that have
 * none yet. */
bool fa_rank_update_buffer(const fa_rule_context *rule, size_t one_by_one, fa_error *err);

/* Returns the memory that it needs for a full round. */
uint64_t fa_ranking_bytes(const fa_aggregate_options *options, const fa_schema *schema);
