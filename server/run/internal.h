/* The inside of a run, for the files of this folder.
 *
 * The commit and fold threads each wait for work and then take a step. A step never waits for another
 * thread's step, so a simulation can take them itself, in any order. */
#pragma once

#include "server/aggregate/combiner.h"
#include "server/aggregate/privacy/account.h"
#include "server/run/admission.h"
#include "server/run/capacity.h"
#include "server/run/controller.h"
#include "server/run/journal/journal.h"
#include "server/run/operations.h"
#include "server/run/publisher.h"
#include "server/run/slot.h"
#include "server/run/timers.h"
#include "server/store/bases.h"
#include "server/store/evaluation_log.h"
#include "server/store/history.h"

/* commit_worker.c: stores all the updates that have been submitted since its last sync, as one group. */
typedef struct {
    fa_worker worker;
    fa_queue submitted;
    atomic_bool room_wanted;
} fa_commit_worker;

/* fold_worker.c: folds stored updates in batches, saves checkpoints, and gives closed rounds to the topology.
 * The worker's monitor guards these fields, except the last two, which only the worker uses. */
typedef struct {
    fa_worker worker;
    fa_queue stored, commands;
    uint64_t memory;   /* the bytes that the updates in `stored` occupy */
    uint64_t since;    /* when the oldest of them was queued */
    uint64_t position; /* in the journal, of the last update that was taken */
    fa_mark mark;      /* where a checkpoint is wanted, if `has_mark` */
    bool has_mark, hurried, closing, is_handed_over;
    uint64_t retry_at;  /* when to try publishing again */
    bool commands_wait; /* until the round has been published */
} fa_fold_worker;

/* What has been achieved towards the next version. Another attempt does not repeat it. */
typedef struct {
    fa_version_source source;
    fa_next_version next;
    bool has_values, has_optimizer_state;
    size_t records_written;
} fa_publication;

/* publisher.c */
typedef struct {
    /* Only the thread that publishes uses these. */
    fa_publication attempt;
    fa_digest values_digest; /* The digest of the schema's values, or zeros if it is not known. */

    /* The run's lock guards these. */
    bool has_round;
    fa_version_source supplied;
    fa_error stuck;
} fa_publisher;

typedef enum {
    FA_EXTERNAL_RESULT_AWAITED,
    FA_EXTERNAL_RESULT_SUBMITTED,
    FA_EXTERNAL_RESULT_ADOPTED,
} fa_external_result_stage;

/* external_request.c and external_source.c: the last round whose result was requested from an admin, if
 * `round` is not 0. */
typedef struct {
    uint64_t round, seal;
    fa_external_result_stage stage;
    fa_staged_update *result; /* It is kept from its submission until its call is answered. */

    /* The round's record keeps these of an adopted result. Only the fold worker uses them. */
    uint64_t header_hash;
    fa_digest digest;
    fa_tally metrics;
} fa_external_request;

/* evaluation_worker.c: stores reports, concludes evaluations, and removes the versions that nothing needs. */
typedef struct {
    fa_worker worker;
    fa_queue reports;
} fa_evaluation_worker;

struct fa_run {
    fa_host *host;
    fa_run_slot *slot;
    const fa_topology *topology;
    void *topology_context;
    fa_run_options config;      /* the host's, with the stored run's fixed options, and admins' changes */
    fa_public_options settings; /* of `config`, described once at the start, since no admin can change them */
    fa_schema *schema;
    fa_staging staging;
    fa_resumable_uploads resumable_uploads;
    _Atomic uint64_t crowded_at;
    fa_journal journal;

    /* coordinator.c. The lock is taken before any thread's monitor. */
    pthread_mutex_t lock;
    union {
        const fa_round round;    /* everybody reads the round through this */
        fa_round writable_round; /* only for fa_round_init, fa_round_clear and fa_coordinator_step */
    };
    fa_version *newest; /* replaced only by the fold worker, which may read it unlocked */
    fa_bases bases;
    fa_history_log history;
    fa_evaluations evaluations;
    fa_admission admission;
    fa_schedule schedule;             /* It is empty unless the topology has one. */
    fa_evaluation_log evaluation_log; /* its file is the evaluation worker's */
    atomic_bool stopped_early;
    fa_external_request external_request;
    struct event *alarm;
    fa_timers timers;

    fa_commit_worker commit_worker;
    fa_fold_worker fold_worker;
    fa_evaluation_worker evaluation_worker;
    fa_cohort_worker cohort_worker;

    /* The fold worker's. */
    fa_controller controller;
    fa_combiner combiner;
    fa_account account;
    fa_mark checkpointed; /* what the checkpoint on disk covers */
    fa_publisher publisher;
};

/* All of fa_run_start but the threads. */
bool fa_run_resume(fa_run *run, fa_error *err);
/* Whether the updates and the cohort that the open round has allow those options. Once the threads have
 * started, it needs the lock. */
bool fa_run_check_open_round(const fa_run *run, const fa_run_options *config, fa_error *err);

/* Whether the topology lets the run answer clients. It needs the lock. */
bool fa_run_admits(fa_run *run, fa_error *why_not);

/* The only way to change the round. It needs the lock once the threads have started, and fills in the time.
 * The caller carries out the actions, of which the events from FA_EVENT_CONFIGURE on give only `moved`. */
fa_actions fa_coordinator_step(fa_run *run, fa_event event, fa_error *err);
void fa_coordinator_tick(evutil_socket_t unused, short what, void *context);
/* For an admin's commands: an event that has no subject, and a change in the run's options. */
void fa_coordinator_send(fa_run *run, fa_event_kind kind);
void fa_coordinator_revise(fa_run *run, bool sets_length);
/* Whether the open round would be complete with that many more updates. */
bool fa_coordinator_would_fill(fa_run *run, uint64_t count);
/* These two need the lock, and release it. The first opens the round after that version. The second discards
 * the round, unless it has closed already. */
void fa_coordinator_advance_and_unlock(fa_run *run, uint64_t version, bool drops_updates);
void fa_coordinator_discard_and_unlock(fa_run *run);

/* With the lock; announce it afterwards. Returns the run's last round, or 0 if it had finished anyway. */
uint64_t fa_coordinator_stop_early(fa_run *run);
/* With the lock: tells the evaluation scheduler how far the run has come. */
void fa_coordinator_update_evaluations(fa_run *run);

bool fa_run_takes_checkpoints(const fa_run *run);
uint64_t fa_commit_worker_step(void *context);

void *fa_fold_worker_main(void *context);
bool fa_fold_worker_step(fa_run *run); /* returns whether anything was due */
void fa_fold_worker_submit(fa_fold_worker *fold_worker, fa_staged_update *update);
bool fa_fold_worker_has_mark(fa_fold_worker *fold_worker);
void fa_fold_worker_mark(fa_fold_worker *fold_worker, const fa_mark *mark);
void fa_fold_worker_close_round(fa_fold_worker *fold_worker);

uint64_t fa_evaluation_worker_step(void *context);

/* publisher.c. Call the first before the run's threads start, and the second after they have stopped. */
void fa_publisher_start(fa_run *run);
void fa_publisher_close(fa_run *run);

/* external_request.c, with the lock. */
bool fa_external_is_awaited(const fa_run *run);

/* privacy.c. The first loads the privacy account, and ends the run where its budget ends. */
bool fa_privacy_recover(fa_run *run, fa_error *err);
/* The last round that --rounds and the budget allow, for a run that is at that version. */
uint64_t fa_privacy_last_round(const fa_run *run, uint64_t version);
void fa_privacy_record(const fa_run *run, Fedagg__Store__Round *record);
void fa_privacy_review_precheck(const fa_run *run, bool knows_digest, fa_actions *actions, fa_error *err);

/* idle.c: for the fold worker, each time that it has had nothing to do for FA_REST_AFTER. */
void fa_run_rest(fa_run *run);
/* Erases the uploads that broke off, and whose round takes no more updates. Call it without the lock. */
void fa_run_drop_stale_uploads(fa_run *run);

/* recover.c */
bool fa_recover(fa_run *run, fa_error *err);

/* log_lines.c: the log's lines about rounds. The first needs the lock. */
void fa_report_overdue(const fa_round *round);
void fa_report_evaluated(const Fedagg__V1__EvaluationSummary *summary, const fa_goal *goal, bool has_score);
void fa_report_start(const fa_run *run);

/* ---- schedule.c. Both do nothing unless the topology has a schedule. */

/* Loads the schedule, once the round machine has been set up. */
bool fa_schedule_recover(fa_run *run, fa_error *err);
/* Whether the current round lacks its task. The caller holds the run's lock. */
bool fa_schedule_holds_round(const fa_run *run);
