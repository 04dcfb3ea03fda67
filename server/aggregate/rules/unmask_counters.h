/* Integers and booleans are masked as deltas, but their sums are of full values. This adds the one to the
 * other. A team's members may call it at once, for different ranges. */
#pragma once

#include "server/aggregate/fold/aggregate.h"

/* `deltas` are a group's weighted sums for `count` elements from `first`, and `totals` are that group's. The
 * group's mean is held within the range of the tensor's type, since nothing has checked the masked values. */
void fa_add_counter_deltas(const fa_aggregate *aggregate, const fa_entry *entry, uint64_t first, size_t count,
                           const double *deltas, const fa_totals *totals);

/* Returns the most that a weighted sum of deltas may be, for the function above. */
static inline double fa_counter_delta_limit(const fa_totals *totals)
{
    return totals->weight * 0x1p64;
}
