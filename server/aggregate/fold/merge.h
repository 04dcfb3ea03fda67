/* Joins aggregates that were folded apart, as on different replicas. The caller must be the only user of
 * `into`. */
#pragma once

#include "server/aggregate/fold/aggregate.h"

/* Adds `other`, which holds other updates of the same round, under a schema like that of `into`. Exact and
 * binned sums become just what folding those updates here would have made them.
 *
 * It fails with FA_INVALID, and changes nothing, if the two are not summed alike, if either has been
 * collapsed, or if together they hold more updates than a round can. */
bool fa_aggregate_merge(fa_aggregate *into, const fa_aggregate *other, fa_error *err);

/* Aggregates can be merged if their schemas agree in this: a digest of the tensors' names, types and shapes,
 * and of how each is summed. */
fa_digest fa_merge_signature(const fa_schema *schema);

/* The same merge, of an aggregate with the same signature whose sections arrive as bytes, cut anywhere. After
 * a failure, `into` is of no use until it is reset. */
typedef struct fa_merger fa_merger;

fa_merger *fa_merger_create(fa_aggregate *into, fa_error *err);
void fa_merger_free(fa_merger *merger); /* accepts NULL */
bool fa_merger_add(fa_merger *merger, const void *data, size_t size, fa_error *err);
/* Fails unless all the sections have come. */
bool fa_merger_finish(fa_merger *merger, fa_error *err);
