#pragma once

#include "server/base/options/options.h"

/* Logs a warning for each FEDAGG_* variable that is one slip away from an option's. */
void fa_options_warn_of_variables(const fa_syntax *syntax);
