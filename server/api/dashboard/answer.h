/* The board as JSON, whose size does not grow with the clients. docs/guides/page.md describes it. */
#pragma once

#include <jansson.h>

#include "server/api/dashboard/listing.h"
#include "server/run/options/options.h"

/* With a NULL board, it has only what the configuration says, and is marked as redacted. Fails with
 * FA_INVALID for a query that makes no sense. */
json_t *fa_dashboard_answer(fa_activity *activity, const fa_run_options *config,
                            const fa_dashboard_query *query, fa_error *err);
