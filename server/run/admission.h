/* The parts of a run that decide who may take part in a round, and when. parts.h includes this. */
#pragma once

#include "server/round/cohort/cohort.h"
#include "server/run/run.h"
#include "server/store/cohort_log.h"
#include "server/base/thread.h"

/* gate.c, under the run's lock. */
typedef struct {
    bool is_used;       /* fixed before the threads start; if not, there is no cohort and no release */
    bool held;          /* under --hold, until a release */
    uint64_t paused_at; /* while the round is paused */
    uint64_t earlier;   /* how long this round's cohort had been open before this start */
    fa_release release; /* of the round at hand */
    fa_cohort cohort;
} fa_gate;

void fa_gate_init(fa_run *run);
void fa_gate_clear(fa_gate *gate);
/* Once the round at hand has been recovered. */
bool fa_gate_recover(fa_run *run, fa_error *err);

/* A version has been published. Shuffle the cohort's draw first, which needs no lock. */
void fa_gate_begin_round(fa_run *run);
/* Takes the release, if it has terms. */
bool fa_gate_open(fa_run *run, fa_release *release, fa_error *err);
bool fa_gate_is_held(const fa_run *run); /* for a release, or by a pause */
bool fa_gate_awaits_release(const fa_run *run);
const char *fa_gate_awaited(const fa_run *run); /* what ends "held until" */
/* How long this round's cohort has been open, not counting pauses and restarts; 0 if it is not open. */
uint64_t fa_gate_clock(const fa_run *run);
/* The run's options have changed. */
void fa_gate_revise(fa_run *run);

bool fa_gate_is_blocked(const fa_run *run, const char *client);
/* Blocked clients are no longer awaited, and lose their places. */
void fa_gate_turn_out_blocked(fa_run *run);

/* For an update that the round would take. Fails with FA_PAUSED or FA_NOT_SELECTED. */
bool fa_gate_admit(fa_run *run, const fa_claim *claim, fa_error *err);
/* Whether the question goes on to the round. The last two are as in fa_run_ask. */
bool fa_gate_lets_ask(fa_run *run, const fa_question *question, bool stays, uint64_t *absence);

void fa_gate_describe(const fa_run *run, Fedagg__V1__Status *status);
void fa_gate_summarize(const fa_gate *gate, Fedagg__V1__RoundSummary *summary);

typedef struct fa_place_note fa_place_note;
typedef STAILQ_HEAD(fa_place_notes, fa_place_note) fa_place_notes;
typedef STAILQ_HEAD(fa_release_orders, fa_release_order) fa_release_orders;

/* steward.c: the gate's clock and its log. */
typedef struct {
    fa_thread thread;
    fa_monitor monitor;
    fa_place_notes notes;
    size_t note_count;
    fa_release_orders orders;
    bool woken, stopping;
    fa_cohort_log log; /* the thread's own */
} fa_steward;

void fa_steward_init(fa_steward *steward, const fa_state *state);
bool fa_steward_start(fa_run *run, fa_error *err);
void fa_steward_stop(fa_steward *steward);
void fa_steward_wake(fa_steward *steward);
void fa_steward_note(fa_run *run, const char *client, fa_place place); /* with the run's lock */
