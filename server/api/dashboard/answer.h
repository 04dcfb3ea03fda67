/* Describes the clients' recent activity as JSON for the dashboard. The size does not grow with the number of
 * clients. It works on a copy of the activity, so any thread may call it. The caller owns the result. */
#pragma once

#include <jansson.h>

#include "server/api/dashboard/listing.h"
#include "server/run/options/options.h"

/* With a NULL `activity`, it has only what the configuration says, and is marked as redacted. Fails with
 * FA_INVALID for a query that makes no sense. */
json_t *fa_dashboard_answer(fa_activity *activity, const fa_run_options *config,
                            const fa_dashboard_query *query, fa_error *err);
