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

/* Checks memory and file sizes for a run of that model. It reads no values, and any thread may call it. */
bool fa_resources_check(const fa_config *config, const fa_schema *schema, fa_error *err);

/* The same for a run that has begun. The needs are upper bounds, and a run in a lenient directory may have
 * done well within less, so it gets a warning. */
bool fa_resources_check_stored(const fa_config *config, const fa_schema *schema, fa_error *err);

/* The same for a model of which only the header has come, so that it is refused before its values are sent.
 * It leaves out control variates, which depend on the values, so the run must still be checked when it
 * begins. */
bool fa_resources_check_header(const fa_config *config, const fa_roles *roles, fa_error *err);
