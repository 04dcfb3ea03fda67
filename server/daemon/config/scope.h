/* Which of serve's options an admin may give for a run. The command line needs this without the rest. */
#pragma once

#include "server/base/options/options.h"

/* It concerns the run, and names no file of the server's. */
bool fa_is_run_option(const fa_option *option);

/* Serve's syntax, and the size of the settings that it fills. */
const fa_syntax *fa_run_option_source(size_t *settings_size);
