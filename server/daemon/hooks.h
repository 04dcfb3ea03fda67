/* The daemon's side of fa_daemon_hooks: the jobs for which a run needs all of the daemon's options. The
 * hooks only read the configuration, so any thread may call them. */
#pragma once

#include "server/daemon/config/config.h"

/* The hooks point to `config`, which must outlive every run. */
fa_daemon_hooks fa_hooks_for(const fa_config *config);
