/* The weights that go with a tensor's sum. Zeroed totals are empty. Whoever owns the sum owns its totals. */
#pragma once

#include "core/weight.h"
#include "fedagg/kernel.h"

#define FA_MAX_ROUND_CLIENTS (UINT64_C(1) << 24)

/* The largest product of a weight and a value that every client of the largest round could add to a float
 * sum, with the sum still finite. */
static inline double fa_largest_term(fa_dtype sum)
{
    return fa_dtype_max(sum) / (2 * (double)FA_MAX_ROUND_CLIENTS);
}

/* The totals of one update, of a weight within the bounds above. */
fa_totals fa_totals_of(double weight, bool is_delta);
void fa_totals_merge(fa_totals *into, const fa_totals *other);
