/* Rounds the binned sums of --reproducible when their round closes. The thread that has the aggregate calls
 * it. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/base/team.h"

/* Whether the aggregate has binned sums that have not been rounded yet. */
static inline bool fa_aggregate_is_binned(const fa_aggregate *aggregate)
{
    return aggregate->weights && !aggregate->collapsed;
}

/* Rounds only the totals, for a caller that rounds each piece of the sums as it reads it. */
void fa_aggregate_collapse_totals(fa_aggregate *aggregate);

/* Rounds the sums, and their totals, to plain f64 in place. Until it is reset, the aggregate then takes no
 * more updates. It does nothing to one that is plain already. */
void fa_aggregate_collapse(fa_aggregate *aggregate, fa_team *team);
