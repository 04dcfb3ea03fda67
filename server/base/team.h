/* A parallel loop: one thread calls, and the team's other members help until every task is done. The team
 * owns its threads and their scratch memory. Only one thread at a time may call it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct fa_team fa_team;

/* `scratch` is the member's own, and aligned to a page. */
typedef bool fa_team_task(void *context, size_t index, void *scratch, fa_error *err);

fa_team *fa_team_create(size_t members, size_t scratch_bytes, fa_error *err);
void fa_team_free(fa_team *team); /* accepts NULL */

/* Runs tasks 0 to count - 1, on the caller alone unless `parallel`. After a failure the rest may not run. */
bool fa_team_run(fa_team *team, fa_team_task *task, void *context, size_t count, bool parallel,
                 fa_error *err);

/* Returns the CPU time that the other members have spent on tasks so far, in nanoseconds. */
uint64_t fa_team_cpu(const fa_team *team);
