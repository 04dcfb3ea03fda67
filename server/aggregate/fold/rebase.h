/* Corrects the sums for updates that trained on an older version than the round's model. A rebaser borrows
 * the aggregate and the team, and belongs to the thread that has the combiner. */
#pragma once

#include "server/aggregate/fold/engine.h"

typedef struct fa_rebaser fa_rebaser;

fa_rebaser *fa_rebaser_create(fa_aggregate *aggregate, bool is_clipped, fa_team *team, fa_error *err);
void fa_rebaser_free(fa_rebaser *rebaser); /* accepts NULL */
uint64_t fa_rebaser_bytes(const fa_schema *schema);

/* Call this for a batch that has just been folded. It fails only if a version's file cannot be read, and the
 * sums are then of no use. */
bool fa_rebase(fa_rebaser *rebaser, fa_staged_update *const *batch, size_t count, fa_error *err);

/* Under --clip-norm, how much of the way a statistic goes from the round's model to a stale client's value.
 */
static inline double fa_clipped_statistic_share(const fa_update_meta *meta)
{
    return 1 / (1 + (double)meta->staleness);
}
