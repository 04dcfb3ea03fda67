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

/* publish.c: what has been achieved so far, which another attempt does not repeat. */
typedef struct {
    uint64_t number;
    bool combined, has_optimizer_state, recorded;
    fa_tensor_notes *notes;
    Fedagg__Store__Event *record;
    fa_version *version;
} fa_publication;

typedef enum {
    FA_EXTERNAL_RESULT_AWAITED,
    FA_EXTERNAL_RESULT_SUBMITTED,
    FA_EXTERNAL_RESULT_ADOPTED,
} fa_external_result_stage;

/* external_request.c and external_result.c: the last round that was referred to an admin, if `round` is not
 * 0. */
typedef struct {
    uint64_t round, seal;
    fa_external_result_stage stage;
    fa_staged_update *result; /* from its offer until it is settled */

    /* What the round's record keeps of an adopted ruling. The fold worker's. */
    uint64_t header_hash;
    fa_digest digest;
    fa_tally metrics;
} fa_external_request;

typedef STAILQ_HEAD(fa_report_queue, fa_report) fa_report_queue;

/* evaluation_worker.c: evaluations, and the versions that they keep alive. */
typedef struct {
    fa_thread thread;
    fa_monitor monitor;
    fa_report_queue reports;
    bool woken, stopping;
} fa_evaluation_worker;

struct fa_run {
    fa_host *host;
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
    struct fa_following *following;   /* NULL unless the run is a relay's */
    fa_evaluation_log evaluation_log; /* its file is the evaluation worker's */
    atomic_bool stopped_early;
    fa_external_request external_request;
    fa_error stuck;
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
    fa_publication publication;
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
/* Takes the version and the round's record. */
void fa_coordinator_publish(fa_run *run, fa_version *version, Fedagg__Store__Event *record);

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

void *fa_evaluation_worker_main(void *context);
void fa_evaluation_worker_submit(fa_run *run, fa_report *report);
void fa_evaluation_worker_wake(fa_evaluation_worker *evaluation_worker);
void fa_evaluation_worker_stop(fa_evaluation_worker *evaluation_worker);
/* These take the place of that thread in a replica, where the leader concludes evaluations. */
void fa_evaluation_worker_tidy(fa_run *run);
bool fa_evaluation_worker_commit(fa_run *run, fa_error *err);
/* With the lock. The oldest evaluation that is ripe and had begun, or NULL with `ripe_at` set. */
const fa_evaluation *fa_evaluation_worker_next_ripe(fa_evaluations *evaluations, uint64_t *ripe_at);

/* publish.c: turns the sums into the next version. After a failure, call it again. */
bool fa_publish(fa_run *run, fa_error *err);
bool fa_publish_describe(fa_run *run, fa_publication *next, fa_error *err); /* makes its record */
/* Parts of that. `bits` has room for FA_MAX_TENSORS, and gets one for each tensor that the version changed.
 */
ProtobufCBinaryData fa_publish_changes(const fa_run *run, const fa_tensor_notes *notes, uint64_t number,
                                       uint8_t *bits);
/* Takes a version whose file has appeared, with its notes, and its round's record. */
void fa_publish_conclude(fa_run *run, fa_version *version, Fedagg__Store__Event *record);
void fa_publication_clear(fa_publication *publication);
void fa_publish_link(const fa_run *run, uint64_t newest);

/* external_request.c, with the lock. */
bool fa_external_is_awaited(const fa_run *run);
/* external_result.c: whether the closed round has any ruling that it needs. If not, an admin's offer closes
 * it again.
 */
bool fa_external_result_is_in(fa_run *run);
/* Tells the call that offered a ruling, if one waits, how publishing it fared. */
void fa_external_result_settle(fa_run *run, const fa_error *why_lost);
/* Takes a round's record, or NULL, and returns it with any ruling's metrics and identity. */
Fedagg__Store__Event *fa_external_result_annotate(fa_external_request *external_request,
                                                  Fedagg__Store__Event *event, fa_error *err);

/* privacy.c. The first ends the run where its budget does, once the round has been set up. */
bool fa_privacy_recover(fa_run *run, fa_error *err);
uint64_t fa_privacy_last_round(const fa_run *run,
                               uint64_t version); /* by --rounds and the budget, from there */
void fa_privacy_record(const fa_run *run, Fedagg__Store__Round *record);
void fa_privacy_report(const fa_run *run);
void fa_privacy_review_precheck(const fa_run *run, bool knows_digest, fa_actions *actions, fa_error *err);

/* idle.c: for the fold worker, each time that it has had nothing to do for FA_REST_AFTER. */
void fa_run_rest(fa_run *run);
/* Erases the uploads that broke off, and whose round takes no more updates. Call it without the lock. */
void fa_run_drop_stale_uploads(fa_run *run);

/* recover.c */
bool fa_recover(fa_run *run, fa_error *err);

/* report.c: the log's lines about rounds. The first needs the lock. */
void fa_report_overdue(const fa_round *round);
void fa_report_published(const Fedagg__V1__RoundSummary *summary, const fa_run *run);
void fa_report_rolled_back(const Fedagg__V1__RoundSummary *summary, const fa_run *run);
void fa_report_evaluated(const Fedagg__V1__EvaluationSummary *summary, const fa_goal *goal, bool has_score);
void fa_report_start(const fa_run *run);
