/* Rounds the binned sums of --reproducible when their round closes. The thread that has the aggregate calls
 * it. */
#pragma once

#include "server/aggregate/fold/aggregate.h"
#include "server/base/team.h"

/* Rounds them, and their totals, to plain f64 in place. Until it is reset, the aggregate then takes no more
 * updates. It does nothing to one that is plain already. */
void fa_aggregate_collapse(fa_aggregate *aggregate, fa_team *team);
