/* Rules against client drift. Each folds updates as they come, and then changes the length of the mean step.
 */
#pragma once

#include "server/aggregate/rules/rule.h"

extern const fa_rule fa_rule_fednova, fa_rule_scaffold;

/* The number of clients that SCAFFOLD's control variate is the mean of. */
uint64_t fa_scaffold_population(const fa_aggregate_options *options);

/* Has a tensor's summed deltas divided by `weight` in place of their own. The sum need not change, since the
 * mean is x + (S + (Wd - W) x) / W. */
static inline void fa_totals_divide_by(fa_totals *totals, double weight)
{
    totals->delta_weight = weight + (totals->delta_weight - totals->weight);
    totals->weight = weight;
}
