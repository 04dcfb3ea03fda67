/* Whether the machine has room for a run: on its disk, and within the limits of its process. */
#pragma once

#include "server/run/run.h"

/* Both fail with FA_LIMIT_EXCEEDED if a round could not be completed, and both raise a default --disk-budget
 * to what a round needs. The first is for a run that is about to start. The second is for the fold worker,
 * before it puts an admin's options in force. */
bool fa_run_check_room_to_start(fa_run *run, fa_error *err);
bool fa_run_check_disk(const fa_run *run, const fa_run_options *config, fa_error *err);

/* Whether the disk could take an update at this moment, or the run wants none. Any thread may call it. */
bool fa_run_has_room_for_update(fa_run *run, fa_error *why_not);
