/* Carries a run's timers across a restart: the round's, the cohort's and the evaluations'. Time in which the
 * daemon is down does not count. They are saved every second while any of them runs, and at a clean stop.
 *
 * The thread that loads and frees the run calls these, and the main thread does the periodic saving. */
#pragma once

#include <event2/event.h>

#include "server/run/run.h"
#include "server/store/clocks.h"

typedef struct {
    fa_clocks saved;    /* what the file holds */
    struct event *tick; /* NULL until the run starts */
} fa_timers;

/* Once the round and the evaluations have been recovered, and before admission is. */
void fa_timers_recover(fa_run *run);
bool fa_timers_start(fa_run *run, fa_error *err);
void fa_timers_stop(fa_run *run);
