/* Admission decides who may take part in a round, and when. It admits nobody while the round is held or
 * paused. Otherwise it admits the cohort, or everyone if there is none, except the clients that an admin has
 * blocked. The coordinator asks it first, so the round sees only those whom it admits.
 *
 * Only run/ uses this header. Once the threads have started, each function needs the run's lock, unless its
 * comment says otherwise. */
#pragma once

#include "server/base/queue.h"
#include "server/round/cohort/cohort.h"
#include "server/run/run.h"
#include "server/store/cohort_log.h"

typedef struct {
    atomic_bool is_used;  /* needs no lock; if it is false, there is no cohort and no release */
    bool held;            /* the round waits for a release, or for its task from the run's schedule */
    uint64_t paused_at;   /* when the pause began, while the round is paused */
    uint64_t earlier;     /* how long this round's cohort had been open before this start */
    uint64_t restored_to; /* the time of the latest restored decision, by fa_admission_clock */
    fa_release release;   /* the terms of the current round */
    fa_cohort cohort;
} fa_admission;

/* Sets admission up from cohort.log. Call it after the open round has been recovered. */
bool fa_admission_recover(fa_run *run, fa_error *err);
/* Holds the round, or opens it with the release, the places and the updates that have been restored. */
bool fa_admission_resume(fa_run *run, fa_error *err);
void fa_admission_clear(fa_admission *admission);

/* Call this when a round begins. Shuffle the cohort's draw first, which needs no lock. */
void fa_admission_begin_round(fa_run *run);
/* Starts to admit clients to the current round. It takes over the release, which may be empty. */
bool fa_admission_open(fa_run *run, fa_release *release, fa_error *err);
bool fa_admission_awaits_release(const fa_run *run);
/* What a held round waits for, in words that can follow "held until". */
const char *fa_admission_awaited(const fa_run *run);
/* How long this round's cohort has been open, not counting pauses and restarts; 0 if it is not open. */
uint64_t fa_admission_clock(const fa_run *run);
/* Call this when the run's options have changed. */
void fa_admission_revise(fa_run *run);

bool fa_admission_is_blocked(const fa_run *run, const char *client);
/* Stops awaiting the blocked clients, and takes their places away. */
void fa_admission_remove_blocked(fa_run *run);

/* Checks an update that the round would take. Gives FA_PROCEED, FA_WAIT while its place is undecided, or
 * FA_REFUSE with an error such as FA_PAUSED or FA_NOT_SELECTED. */
fa_round_verdict fa_admission_admit(fa_run *run, const fa_update_meta *meta, fa_error *err);
/* Whether a request for a task goes on to the round. The last two parameters are as in fa_run_ask. */
bool fa_admission_lets_ask(fa_run *run, const fa_task_request *request, bool stays, uint64_t *absence);

/* Adds the cohort's counts to a round's summary. */
void fa_admission_summarize(const fa_admission *admission, Fedagg__V1__RoundSummary *summary);

/* ---- Decisions. A release is judged, then stored, and then applied. A change of place takes effect at
 * once, and is stored afterwards. */

/* Opens the held round with a release that has been stored, and takes that over. It takes the lock itself. */
bool fa_admission_apply_release(fa_run *run, fa_release *release, fa_error *err);

/* cohort_worker.c stores the decisions. */
typedef struct {
    fa_worker worker;
    fa_queue changes, commands;
    fa_cohort_log log; /* Only the worker uses this, once it has started. */
} fa_cohort_worker;

/* The thread that loads and frees the run calls these three, without the lock. */
void fa_cohort_worker_init(fa_cohort_worker *self, const fa_state *state);
bool fa_cohort_worker_start(fa_run *run, fa_error *err);
void fa_cohort_worker_stop(fa_cohort_worker *self);
/* Queues a change of place for the log, or drops it if too many are waiting. */
void fa_cohort_worker_store_place(fa_run *run, const char *client, fa_place place);
