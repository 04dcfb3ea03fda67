/* The parts of a run that decide who may take part in a round, and when. internal.h includes this. */
#pragma once

#include "server/base/thread.h"
#include "server/round/cohort/cohort.h"
#include "server/run/run.h"
#include "server/store/cohort_log.h"

/* gate.c, under the run's lock. */
typedef struct {
    bool is_used;       /* fixed before the threads start; if not, there is no cohort and no release */
    bool held;          /* under --hold, until a release */
    uint64_t paused_at; /* while the round is paused */
    uint64_t earlier;   /* how long this round's cohort had been open before this start */
    fa_release release; /* of the round at hand */
    fa_cohort cohort;
} fa_admission;

void fa_admission_clear(fa_admission *admission);
/* Once the round at hand has been recovered. */
bool fa_admission_recover(fa_run *run, fa_error *err);

/* A version has been published. Shuffle the cohort's draw first, which needs no lock. */
void fa_admission_begin_round(fa_run *run);
/* Takes the release, if it has terms. */
bool fa_admission_open(fa_run *run, fa_release *release, fa_error *err);
bool fa_admission_is_held(const fa_run *run); /* for a release, or by a pause */
bool fa_admission_awaits_release(const fa_run *run);
const char *fa_admission_awaited(const fa_run *run); /* what ends "held until" */
/* How long this round's cohort has been open, not counting pauses and restarts; 0 if it is not open. */
uint64_t fa_admission_clock(const fa_run *run);
/* The run's options have changed. */
void fa_admission_revise(fa_run *run);

bool fa_admission_is_blocked(const fa_run *run, const char *client);
/* Blocked clients are no longer awaited, and lose their places. */
void fa_admission_turn_out_blocked(fa_run *run);

/* For an update that the round would take. Fails with FA_PAUSED or FA_NOT_SELECTED. */
bool fa_admission_admit(fa_run *run, const fa_update_meta *meta, fa_error *err);
/* Whether the question goes on to the round. The last two are as in fa_run_ask. */
bool fa_admission_lets_ask(fa_run *run, const fa_question *question, bool stays, uint64_t *absence);

void fa_admission_describe(const fa_run *run, Fedagg__V1__Status *status);
void fa_admission_summarize(const fa_admission *admission, Fedagg__V1__RoundSummary *summary);

typedef struct fa_place_note fa_place_note;
typedef STAILQ_HEAD(fa_place_notes, fa_place_note) fa_place_notes;
typedef STAILQ_HEAD(fa_release_commands, fa_release_command) fa_release_commands;

/* cohort_worker.c: the gate's clock and its log. */
typedef struct {
    fa_thread thread;
    fa_monitor monitor;
    fa_place_notes notes;
    size_t note_count;
    fa_release_commands commands;
    bool woken, stopping;
    fa_cohort_log log; /* the thread's own */
} fa_cohort_worker;

void fa_cohort_worker_init(fa_cohort_worker *cohort_worker, const fa_state *state);
bool fa_cohort_worker_start(fa_run *run, fa_error *err);
void fa_cohort_worker_stop(fa_cohort_worker *cohort_worker);
void fa_cohort_worker_wake(fa_cohort_worker *cohort_worker);
void fa_cohort_worker_note(fa_run *run, const char *client, fa_place place); /* with the run's lock */
