/* What a run asks of its first model. These checks are made only when a run begins, so a stored run opens
 * whatever they would say of it. */
#pragma once

#include "server/model/roles.h"

/* Refuses a NaN, a tensor that has no values and is not local, and options that could corrupt a running
 * statistic. It reads all of the values, so do not call it on an event loop. */
bool fa_check_first_model(const fa_roles *roles, const fa_schema_rules *rules, fa_error *err);
