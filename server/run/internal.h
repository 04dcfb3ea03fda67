/* The fields of a run, and the small modules that have no header of their own. Only run/ includes this file.
 * The groups in `struct fa_run` say which lock or thread owns each field. */
#pragma once

#include "server/aggregate/combiner.h"
#include "server/aggregate/privacy/account.h"
#include "server/run/admission.h"
#include "server/run/capacity.h"
#include "server/run/collection.h"
#include "server/run/controller.h"
#include "server/run/coordinator.h"
#include "server/run/publisher.h"
#include "server/run/slot.h"
#include "server/run/timers.h"
#include "server/run/workers.h"
#include "server/store/bases.h"
#include "server/store/evaluation_log.h"
#include "server/store/history.h"

/* publisher.c */
typedef struct {
    /* Only the thread that publishes uses these. Another attempt does not repeat what they say is done. */
    fa_next_version next;
    bool has_values, has_optimizer_state;
    size_t records_written;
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

/* external_source.c: the last round whose result was requested from an admin, if `round` is not 0. */
typedef struct {
    uint64_t round, fingerprint;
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
    /* These are set when the run is loaded. Any thread may use them. */
    fa_host *host;
    fa_run_slot *slot;
    const fa_topology *topology;
    const fa_collection *collection;
    void *collection_state;
    fa_public_options settings; /* These describe `options`. The lock guards their values. */
    fa_schema *schema;
    fa_staging staging;
    fa_resumable_uploads resumable_uploads;
    _Atomic uint64_t crowded_at;

    /* The lock guards these. Take it before any worker's monitor. */
    pthread_mutex_t lock;
    /* These are the slot's options, with the stored run's fixed options and the admins' changes. Only what an
     * admin can change needs the lock. */
    fa_run_options options;
    union {
        const fa_round round;    /* everybody reads the round through this */
        fa_round writable_round; /* only for fa_round_init, fa_round_clear and fa_coordinator_step */
    };
    fa_version *newest; /* Only the publisher replaces it, so the publisher needs no lock to read it. */
    fa_bases bases;
    fa_history_log history;
    fa_evaluations evaluations;
    fa_admission admission;
    fa_schedule schedule;             /* It is empty unless the topology has one. */
    fa_evaluation_log evaluation_log; /* Its file belongs to the thread that commits reports. */
    atomic_bool stopped_early;
    fa_external_request external_request;
    struct event *alarm;
    fa_timers timers;

    fa_commit_worker commit_worker;
    fa_fold_worker fold_worker;
    fa_evaluation_worker evaluation_worker;
    fa_cohort_worker cohort_worker;

    /* The thread that commits updates appends to this, and the fold worker removes from it. */
    fa_journal journal;

    /* Only the fold worker changes these, or the thread that a topology has in its place. */
    fa_controller controller;
    fa_combiner combiner;
    fa_account account;
    fa_mark checkpointed; /* What the checkpoint on disk covers. */
    fa_publisher publisher;
};

/* Does all that fa_run_start does to the files, but starts no thread. */
bool fa_run_resume(fa_run *run, fa_error *err);
/* Whether the topology lets the run answer clients. It needs the lock. */
bool fa_run_admits(fa_run *run, fa_error *why_not);

uint64_t fa_evaluation_worker_step(void *context);

/* publisher.c. Call the first before the run's threads start, and the second after they have stopped. */
void fa_publisher_start(fa_run *run);
void fa_publisher_close(fa_run *run);

/* external_source.c: whether the run waits for an admin's result. It needs the lock. */
bool fa_external_is_awaited(const fa_run *run);

/* privacy.c. The first loads the privacy account, and ends the run where its budget ends. */
bool fa_privacy_recover(fa_run *run, fa_error *err);
/* The last round that --rounds and the budget allow, for a run that is at that version. */
uint64_t fa_privacy_last_round(const fa_run *run, uint64_t version);
void fa_privacy_record(const fa_run *run, Fedagg__Store__Round *record);
void fa_privacy_review_precheck(const fa_run *run, bool knows_digest, fa_round_actions *actions,
                                fa_error *err);

/* idle.c. The fold worker calls the first whenever it has been idle for FA_REST_AFTER. */
void fa_run_rest(fa_run *run);
/* Erases the uploads that broke off, and whose round takes no more updates. Call it without the lock. */
void fa_run_drop_stale_uploads(fa_run *run);

/* task.c: fa_slot_give_task, for a caller that has the lock. */
bool fa_run_give_task(fa_run *run, Fedagg__V1__Task *task, const char *client, fa_task_user *use,
                      void *context, fa_error *err);

/* recover.c */
bool fa_recover(fa_run *run, fa_error *err);

/* log_lines.c: the log's lines about rounds. The first needs the lock. */
void fa_run_log_overdue(const fa_round *round);
void fa_run_log_evaluated(const Fedagg__V1__EvaluationSummary *summary, const fa_goal *goal);
void fa_run_log_start(const fa_run *run);

/* schedule.c. The first loads the topology's schedule, if it has one, once the round has been set up. */
bool fa_schedule_recover(fa_run *run, fa_error *err);
/* Whether the run has a schedule, and the current round lacks its task. It needs the lock. */
bool fa_schedule_holds_round(const fa_run *run);
