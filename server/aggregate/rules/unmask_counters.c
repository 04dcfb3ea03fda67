#include "server/aggregate/rules/unmask_counters.h"

#include <math.h>

#include "kernels/element.h"
#include "kernels/exact.h"

static fa_exact weighted(fa_exact weight, fa_dtype dtype, uint64_t bits)
{
    bool is_negative = dtype == FA_I64 && (int64_t)bits < 0;
    return is_negative ? fa_exact_negate(fa_exact_times(weight, -bits)) : fa_exact_times(weight, bits);
}

static fa_exact exact_total(fa_dtype dtype, uint64_t base, double delta, fa_exact weight)
{
    fa_exact change = fa_exact_of_weight(fabs(delta));
    fa_exact total = (delta < 0 ? fa_exact_subtract : fa_exact_add)(weighted(weight, dtype, base), change);
    uint64_t highest = dtype == FA_I64 ? INT64_MAX : UINT64_MAX;
    fa_exact bound = weighted(weight, dtype, delta < 0 ? highest + 1 : highest); /* one more is the lowest */
    bool is_below = fa_exact_is_negative(fa_exact_subtract(total, bound));
    return is_below == (delta < 0) ? bound : total;
}

void fa_add_counter_deltas(const fa_aggregate *aggregate, const fa_entry *entry, uint64_t first, size_t count,
                           const double *deltas, const fa_totals *totals)
{
    fa_dtype dtype = entry->tensor->dtype;
    bool has_sum = aggregate->tensors[entry - aggregate->schema->entries].has_sum;
    const void *base = fa_schema_values(aggregate->schema, entry, first);
    void *sums = fa_aggregate_sum(aggregate, entry, first);
    for (size_t i = 0; i < count; i++) {
        if (entry->sum_dtype == FA_EXACT) {
            fa_exact *sum = (fa_exact *)sums + i;
            fa_exact total = exact_total(dtype, ((const uint64_t *)base)[i], deltas[i], totals->exact_weight);
            *sum = has_sum ? fa_exact_add(*sum, total) : total;
        } else {
            double *sum = (double *)sums + i;
            double total = fa_clamp(totals->weight * fa_element_load(dtype, base, i) + deltas[i],
                                    totals->weight * fa_lowest_integer(dtype),
                                    totals->weight * fa_highest_integer(dtype));
            *sum = has_sum ? *sum + total : total;
        }
    }
}
