#include "kernels/totals.h"

#include "kernels/exact.h"

fa_totals fa_totals_of(double weight, bool is_delta)
{
    return (fa_totals){
        .weight = weight,
        .delta_weight = is_delta ? weight : 0,
        .count = 1,
        .exact_weight = fa_exact_of_weight(weight),
    };
}

void fa_totals_merge(fa_totals *into, const fa_totals *other)
{
    into->weight += other->weight;
    into->delta_weight += other->delta_weight;
    into->count += other->count;
    into->exact_weight = fa_exact_add(into->exact_weight, other->exact_weight);
}
