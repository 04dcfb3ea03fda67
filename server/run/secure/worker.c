/* The secure worker does what is too slow for an event loop. Each task copies what it needs under the run's
 * lock, works without the lock, and then reports to the round, unless that has ended meanwhile. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/clock.h"
#include "rpc/message.h"
#include "server/run/secure/internal.h"
#include "server/store/secure_files.h"

#define RETRY_INTERVAL FA_SECOND
/* Every site can read a group's reason, so only the log says whose secret it was. */
#define WRONG_SECRETS "its masks cannot be removed, because a site sent a wrong share or masked wrongly"

/* Each of these is called with the lock, and returns with it. */

static bool relock(fa_run *run, uint64_t number)
{
    pthread_mutex_lock(&run->lock);
    return fa_secure_of(run)->round->number == number;
}

static bool sweep(fa_run *run, fa_secure_round *round, fa_error *err)
{
    (void)err;
    uint64_t number = fa_secure_of(run)->swept_round = round->number;
    pthread_mutex_unlock(&run->lock);
    fa_secure_files_sweep(&run->slot->state, number);
    relock(run, number);
    return true;
}

static bool hash_version(fa_run *run, fa_secure_round *round, fa_error *err)
{
    fa_secure *self = fa_secure_of(run);
    uint64_t number = round->number;
    fa_version *version = fa_version_retain(run->newest);
    pthread_mutex_unlock(&run->lock);
    fa_sha256 hash;
    bool ok = fa_version_hasher_run(&self->hasher, run->schema, version, &self->stopping, &hash, err);
    fa_version_release(version);
    if (relock(run, number) && ok) {
        round->version = hash;
        round->has_version = true;
    }
    return ok || fa_fail_within(err, "cannot hash version %" PRIu64, number - 1);
}

static bool store_task(fa_run *run, fa_secure_round *round, fa_error *err)
{
    uint64_t number = round->number;
    Fedagg__V1__Task *task = fa_message_copy(&round->task->base, err);
    pthread_mutex_unlock(&run->lock);
    bool ok = task && fa_secure_task_save(&run->slot->state, task, err);
    fedagg__v1__task__free_unpacked(task, NULL);
    if (relock(run, number)) {
        round->is_task_stored = ok;
    }
    return ok;
}

static bool complete_basis(fa_run *run, fa_secure_round *round, fa_error *err)
{
    bool ok = fa_secure_complete_basis(round, err);
    fa_slot_announce(run->slot);
    return ok;
}

/* Under --durability round a restart loses the uploads, so it must not find their group either. */
static bool store_group(fa_run *run, fa_secure_round *round, const fa_group *group, fa_error *err)
{
    const fa_state *state = &run->slot->state;
    uint64_t number = round->number;
    fa_groups_event stored = {FA_GROUPS_STORED, .number = group->number, .revision = group->revision};
    bool is_durable = run->staging.durable;
    fa_group_record *record = is_durable ? fa_group_record_create(group, err) : NULL;
    pthread_mutex_unlock(&run->lock);
    bool ok = is_durable ? record && fa_group_save(state, number, record, err)
                         : fa_group_remove(state, number, stored.number, err);
    fa_group_record_free(record);
    if (relock(run, number) && ok) {
        if (group->revision == stored.revision) {
            fa_log_group(number, group);
        }
        fa_secure_send(run, round, stored, NULL);
    }
    return ok;
}

static bool check_secrets(const fa_group_record *record, const fa_secure_basis *basis, uint64_t check_sum,
                          fa_error *err)
{
    fa_group group;
    fa_unmasked_group unmasked = {0};
    bool ok = fa_group_record_view(record, &group, err) &&
              fa_secrets_recover(&group, basis, check_sum, &unmasked, err);
    fa_secrets_clear(&unmasked);
    free(group.members);
    return ok;
}

static bool judge_group(fa_run *run, fa_secure_round *round, const fa_group *group, fa_error *err)
{
    uint64_t number = round->number;
    fa_groups_event verdict = {.number = group->number, .reason = WRONG_SECRETS};
    fa_secure_basis basis = round->basis;
    uint64_t check_sum = fa_secure_check_sum(round, group);
    fa_group_record *record = fa_group_record_create(group, err);
    pthread_mutex_unlock(&run->lock);
    bool is_sound = record && check_secrets(record, &basis, check_sum, err);
    fa_group_record_free(record);
    bool is_judged = is_sound || err->code == FA_MALFORMED;
    if (relock(run, number) && is_judged) {
        if (!is_sound) {
            fa_log(FA_LOG_WARNING, "round %" PRIu64 ": group %" PRIu64 ": %s", number, verdict.number,
                   err->message);
        }
        verdict.kind = is_sound ? FA_GROUPS_SUMMED : FA_GROUPS_FAIL;
        fa_secure_send(run, round, verdict, NULL);
    }
    return is_judged;
}

static bool close_round(fa_run *run, fa_secure_round *round, fa_error *err)
{
    (void)err;
    round->has_told_round = true;
    fa_coordinator_send_and_unlock(run, FA_EVENT_GROUPS_ENDED);
    pthread_mutex_lock(&run->lock);
    return true;
}

/* ---- Choosing what to do */

typedef bool round_task(fa_run *run, fa_secure_round *round, fa_error *err);

/* These come before any work on a group, which needs the stored task and the basis. */
static round_task *choose_round_task(const fa_run *run, const fa_secure_round *round)
{
    if (round->task && !round->is_task_stored) {
        return store_task;
    }
    if (!round->has_version && run->round.state == FA_ROUND_OPEN) {
        return hash_version;
    }
    if (round->task && round->has_version && !round->has_basis) {
        return complete_basis;
    }
    /* A pause may have come since the groups ended, and an admin's command relies on it. */
    if (round->groups.has_closed && !round->has_told_round && round->has_version &&
        !fa_round_is_halted(&run->round)) {
        return close_round;
    }
    return fa_secure_of(run)->swept_round < round->number ? sweep : NULL;
}

static const fa_group *choose_group(const fa_secure_round *round)
{
    const fa_group *summing = NULL;
    for (size_t i = 0; i < round->groups.group_count; i++) {
        const fa_group *group = round->groups.groups[i];
        if (!fa_group_is_stored(group)) {
            return group;
        }
        summing = group->phase == FA_GROUP_SUMMING && round->has_basis ? group : summing;
    }
    return summing;
}

/* Returns whether it did a task. `ok` gets whether that succeeded. */
static bool do_task(fa_run *run, bool *ok, fa_error *err)
{
    fa_secure_round *round = fa_secure_of(run)->round;
    fa_secure_send(run, round, (fa_groups_event){FA_GROUPS_TICK}, NULL);
    round_task *task = choose_round_task(run, round);
    const fa_group *group = choose_group(round);
    if (task) {
        *ok = task(run, round, err);
    } else if (group) {
        *ok = (fa_group_is_stored(group) ? judge_group : store_group)(run, round, group, err);
    }
    return task || group;
}

uint64_t fa_secure_worker_step(void *context)
{
    fa_run *run = context;
    fa_secure *self = fa_secure_of(run);
    bool ok = true;
    fa_error err;
    pthread_mutex_lock(&run->lock);
    while (ok && !self->stopping && do_task(run, &ok, &err)) {
    }
    uint64_t wake_at = ok ? self->tick_at : fa_now() + RETRY_INTERVAL;
    pthread_mutex_unlock(&run->lock);
    if (!ok && !self->stopping) {
        fa_log_limited(FA_LOG_ERROR, "the round's groups cannot go on: %s; the server keeps trying",
                       err.message);
    }
    return wake_at;
}
