/* The options of a run that a relay cannot support. Any thread may call it. */
#pragma once

#include "server/run/options/options.h"

/* The fixed options that a relay's run.json has from its parent. */
extern const fa_text_list fa_relay_inherited;

bool fa_relay_check_conflicts(const fa_run_options *config, fa_error *err);
