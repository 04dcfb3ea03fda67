/* Compares what the options need with what this process may use: its `ulimit` values, its control group, and
 * the machine's memory. A limit that is too low is then refused by name, and does not fail some later round.
 *
 * A refusal has the code FA_LIMIT_EXCEEDED. */
#pragma once

#include "server/daemon/config/config.h"
#include "server/model/roles.h"

/* Makes the most of the limits, and checks all that does not depend on the model. The main thread calls it
 * once, before it starts the daemon's threads. */
bool fa_resources_prepare(const fa_config *config, fa_error *err);

/* Checks the limits for a daemon that has no model. With --memory-limit, fa_resources_prepare leaves this to
 * its caller, for after the run has been checked. */
bool fa_resources_check_idle(const fa_config *config, fa_error *err);

/* Checks memory and file sizes for a run of that model. It reads no values, and any thread may call it. */
bool fa_resources_check(const fa_config *config, const fa_schema *schema, fa_error *err);
