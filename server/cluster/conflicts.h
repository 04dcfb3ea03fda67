/* The options of a run that a cluster cannot support. Any thread may call it. */
#pragma once

#include "server/run/options/options.h"

bool fa_cluster_check_conflicts(const fa_run_options *config, fa_error *err);
