/* The state of a run under --secure-aggregation. Only run/secure/ includes this file.
 *
 *     collection.c   the run's hooks: it passes the round's events on to the groups, and admits uploads
 *     step.c         takes a site's message, and answers it
 *     worker.c       the thread that hashes the version, stores the groups and checks their secrets
 *     finish.c       turns a closed round's groups into its sums and its tally
 *     status.c       adds the groups to the status and the history
 *
 * The run's lock guards every field, unless a comment says otherwise. */
#pragma once

#include "server/run/internal.h"
#include "server/run/secure/basis.h"
#include "server/run/secure/describe.h"
#include "server/run/secure/secrets.h"

typedef struct {
    uint64_t number; /* 0: this is no round */
    fa_groups groups;

    /* Every site must have the same task, so the first one that is given out is kept. */
    Fedagg__V1__Task *task;
    fa_sha256 version;
    fa_secure_basis basis; /* from those two */
    bool is_task_stored, has_version, has_basis;

    uint64_t *check_sums; /* of the stored uploads' check words, by the group's number */
    size_t check_sum_count;
    bool has_told_round; /* that its groups have ended */

    /* Only the fold worker uses these. */
    fa_unmasked_group *unmasked;
    size_t unmasked_count;
    bool is_recounted, is_unmasked;
} fa_secure_round;

typedef struct {
    /* The round before is kept, because a slow site asks for its outcome after its round has closed. */
    fa_secure_round *round, *previous;
    fa_secure_round rounds[2];
    Fedagg__V1__SecureTerms terms; /* by the run's options */
    uint64_t seed;
    uint64_t tick_at;

    /* What the latest status or summary points to. */
    Fedagg__V1__SecureStatus status;
    fa_group_summaries summaries;

    fa_worker worker;
    atomic_bool stopping; /* needs no lock */

    /* Only the worker uses these. */
    fa_version_hasher hasher;
    uint64_t swept_round;
} fa_secure;

static inline fa_secure *fa_secure_of(const fa_run *run)
{
    return run->collection_state;
}

/* ---- These need the run's lock. */

/* This is the only way to change a round's groups. It fills in the time, and carries out the actions. */
fa_groups_actions fa_secure_send(fa_run *run, fa_secure_round *round, fa_groups_event event, fa_error *err);
/* Works out the round's basis, if it has its task and its version's hash by now. */
bool fa_secure_complete_basis(fa_secure_round *round, fa_error *err);
void fa_secure_describe_status(fa_run *run, Fedagg__V1__Status *status);
void fa_secure_describe_round(fa_run *run, Fedagg__V1__RoundSummary *summary);

static inline uint64_t fa_secure_check_sum(const fa_secure_round *round, const fa_group *group)
{
    return group->number < round->check_sum_count ? round->check_sums[group->number] : 0;
}

/* ---- These take it themselves. */

uint64_t fa_secure_worker_step(void *context);
bool fa_secure_finish(fa_run *run, fa_error *err);
