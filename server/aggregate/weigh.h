/* The terms on which each update counts. */
#pragma once

#include "server/aggregate/combiner.h"

/* Sets their terms, and their norms: exact under --clip-norm, else as --norms says, and NaN if there is none.
 * Fails only if a staged file cannot be read. */
bool fa_weigh(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err);

/* Shows the rule the claim of an update that a checkpoint holds, and so is not weighed again. */
void fa_weigh_meta(fa_combiner *combiner, const fa_update_meta *meta);

/* A claimed weight, after --max-weight, a robust rule and privacy have had their say. */
double fa_counted_weight(const fa_aggregate_options *options, double claimed);

/* The same guards, as they apply to training metrics and evaluations. */
fa_guards fa_guards_of(const fa_aggregate_options *options);
