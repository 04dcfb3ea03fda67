/* GET /board: who may see the board, and what they ask of it. */
#pragma once

#include <jansson.h>

#include "server/api/service.h"

/* `query` is what follows the URL's "?", or NULL. Fails with FA_INVALID or FA_UNAUTHENTICATED. */
json_t *fa_dashboard_route(const fa_service *service, const fa_run_slot *slot, const char *bearer,
                           const char *query, fa_error *err);
