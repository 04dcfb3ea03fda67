/* Puts --memory-limit in force: refuses a limit or a disk that is too small for the plan, and tells the pager
 * what it may keep in memory. A refusal has the code FA_LIMIT_EXCEEDED. Any thread may call these. */
#pragma once

#include "server/daemon/plan.h"

/* Configures the pager for the time before a model is known. Call it before the first model is loaded. */
void fa_memory_limit_open(const fa_config *config);

/* Checks the plan for a run of that model, and configures the pager for it if it passes. */
bool fa_memory_limit_apply(const fa_config *config, const fa_schema *schema, fa_run_moment moment,
                           fa_error *err);

/* Whether the state directory is itself in memory, so that its scratch files are too. */
bool fa_is_state_in_memory(const fa_config *config);
