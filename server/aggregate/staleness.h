/* What --mode async means for an update that trained on an older version. */
#pragma once

#include "server/aggregate/options.h"
#include "server/ingest/update.h"

/* How many versions behind an update may be: none, unless the mode is async. */
uint64_t fa_staleness_limit(const fa_aggregate_options *options);

/* Shortens the step of its parameters. Statistics and counters are values, and take no step. */
void fa_staleness_discount(const fa_aggregate_options *options, fa_staged_update *update);
