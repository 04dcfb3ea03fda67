/* What --mode async means for an update that trained on an older version. */
#pragma once

#include "server/daemon/config/config.h"
#include "server/ingest/update.h"

/* How many versions behind an update may be: none, unless the mode is async. */
uint64_t fa_staleness_limit(const fa_config *config);

/* Shortens the step of its parameters. Statistics and counters are values, and take no step. */
void fa_staleness_discount(const fa_config *config, fa_staged_update *update);
