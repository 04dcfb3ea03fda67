/* `fedagg serve --check`: what a start would find wrong, short of a port that is taken or a damaged run. */
#pragma once

#include "server/daemon/config/config.h"

/* It takes no lock, binds nothing and writes nothing, so a daemon may be running on the same directory.
 * `outlook` gets what a start would do: "begin a new run". */
bool fa_check_start(const fa_config *config, fa_name *outlook, fa_error *err);
