/* `fedagg serve --check`: finds what a start would refuse, except a port that is taken or a damaged
 * run. Only the main thread calls it. */
#pragma once

#include "server/daemon/config/config.h"

/* It takes no lock, binds nothing and writes nothing, so a daemon may be running on the same directory.
 * `intent` gets what a start would do: "begin a new run". */
bool fa_check_start(const fa_config *config, fa_name *intent, fa_error *err);
