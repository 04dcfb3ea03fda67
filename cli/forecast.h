/* What `plan` says of a private run's budget. It says nothing for any other run. Only the main thread uses
 * it. */
#pragma once

#include <jansson.h>

#include "server/daemon/config/config.h"

void fa_print_privacy_plan(const fa_config *config);
bool fa_add_privacy_plan(json_t *plan, const fa_config *config);
