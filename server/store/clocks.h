/* STATE/run.clocks: how long the run's timers had been running, so that a restart does not start them again.
 *
 * The file is overwritten in place and never synced. If it is missing, torn or old, the timers only run
 * longer, so no failure here is an error. One thread at a time may write it. */
#pragma once

#include "server/round/evaluation/evaluations.h"
#include "server/store/state.h"

#define FA_CLOCKS_FILE "run.clocks"

/* In nanoseconds of service. This is the file's layout, so it has no padding. */
typedef struct {
    uint64_t round;   /* that the next two belong to, or 0 if neither has started */
    uint64_t elapsed; /* since its first update, toward --round-timeout */
    uint64_t cohort;  /* since its cohort opened, toward --abandon-after */
    struct {
        uint64_t version, elapsed; /* toward --evaluate-timeout; 0 in a row that is not used */
    } evaluations[FA_OPEN_EVALUATIONS];
} fa_clocks;

/* All zeros if there is no sound file. */
fa_clocks fa_clocks_load(const fa_state *state);
bool fa_clocks_save(const fa_state *state, const fa_clocks *clocks);
