/* Joins aggregates that were folded apart, as on different machines. */
#pragma once

#include "server/fold/aggregate.h"

/* Adds `other`, which holds other updates of the same round, under a schema like that of `into`. Exact and
 * binned sums become just what folding those updates here would have made them.
 *
 * It fails with FA_INVALID, and changes nothing, if the two are not summed alike, if either has been
 * collapsed, or if together they hold more updates than a round can. */
bool fa_aggregate_merge(fa_aggregate *into, const fa_aggregate *other, fa_error *err);
