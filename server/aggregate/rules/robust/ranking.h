/* Ranks a round's updates by Krum's score: the sum of the squared distances to an update's nearest others. */
#pragma once

#include "server/aggregate/combiner.h"

enum {
    FA_MAX_RANKED = 1024
};

/* Puts the shelf, of 3 to FA_MAX_RANKED updates, in order of score, and of client name where scores are
 * equal. The first `one_by_one` places, at least 1, are filled in turn, each by scoring anew those that have
 * none yet. */
bool fa_rank_update_buffer(fa_combiner *combiner, size_t one_by_one, fa_error *err);

/* Its memory for a full round. */
uint64_t fa_ranking_bytes(const fa_aggregate_options *options);
/* What it maps beside that and never touches, which counts only under `ulimit`. 0 if the rule does not rank.
 */
uint64_t fa_ranking_address_space(const fa_aggregate_options *options);
