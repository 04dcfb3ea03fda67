/* The standalone topology starts the cohort worker, with a cohort or under --hold. It stores admission's
 * decisions in cohort.log, and takes back places whose time is up.
 *
 * Nobody waits for a change of place to be logged. A crash may lose the last few, which leaves their places
 * free for the same clients to take again, and the counts still add up. */
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/run/internal.h"

#define SHORTEST_TICK (5 * FA_MILLISECOND)

typedef struct place_change {
    STAILQ_ENTRY(place_change) link;
    uint64_t round, at;
    fa_place place;
    char client[];
} place_change;

/* ---- Places */

void fa_cohort_worker_store_place(fa_run *run, const char *client, fa_place place)
{
    fa_cohort_worker *self = &run->cohort_worker;
    size_t size = strlen(client) + 1;
    fa_monitor_enter(&self->worker.monitor);
    bool has_room = self->changes.length < run->admission.cohort.places + FA_SPARE_PLACE_CHANGES;
    place_change *change = has_room ? malloc(sizeof *change + size) : NULL;
    if (change) {
        *change = (place_change){
            .round = run->admission.cohort.round, .at = fa_admission_clock(run), .place = place};
        memcpy(change->client, client, size);
        fa_queue_push_locked(&self->changes, change);
    }
    self->worker.woken = true; /* the place has a new deadline, even if it cannot be stored */
    fa_monitor_leave_changed(&self->worker.monitor);
}

static void free_changes(place_change *change)
{
    for (place_change *next; change; change = next) {
        next = STAILQ_NEXT(change, link);
        free(change);
    }
}

static bool store_changes(fa_run *run, place_change *change, fa_error *err)
{
    fa_cohort_log *log = &run->cohort_worker.log;
    pthread_mutex_lock(&run->lock);
    uint64_t limit = fa_cohort_log_limit(run->admission.cohort.rules.places);
    pthread_mutex_unlock(&run->lock);
    bool any = false;
    for (; change; change = STAILQ_NEXT(change, link)) {
        Fedagg__Store__Decision decision = FEDAGG__STORE__DECISION__INIT;
        decision.round = change->round;
        decision.client = change->client;
        decision.place = change->place;
        decision.at = change->at;
        bool fits = change->round != log->round || log->file.size < limit;
        any |= fits;
        if (fits && !fa_cohort_log_append(log, &decision, err)) {
            return false;
        }
    }
    return !any || fa_records_commit(&log->file, err);
}

/* Returns when to look again. */
static uint64_t take_back_places(fa_run *run)
{
    uint64_t next = UINT64_MAX;
    pthread_mutex_lock(&run->lock);
    uint64_t before = fa_cohort_count(&run->admission.cohort).abandoned;
    bool freed = !run->round.paused && fa_cohort_tick(&run->admission.cohort, fa_now(), &next);
    fa_run_log_abandoned(&run->admission.cohort, before);
    pthread_mutex_unlock(&run->lock);
    if (freed) {
        fa_slot_announce(run->slot);
    }
    return fa_max(next, fa_now() + SHORTEST_TICK);
}

/* ---- Releases */

static bool release(fa_run *run, fa_release_command *command, fa_error *err)
{
    bool ok = fa_run_judge_release(run, command, err);
    if (!ok || command->repeated) {
        return ok;
    }
    Fedagg__Store__Decision decision = FEDAGG__STORE__DECISION__INIT;
    decision.release = command->release.terms;
    decision.round = decision.release->round;
    if (!fa_cohort_log_store(&run->cohort_worker.log, &decision, err)) {
        return fa_fail(err, FA_STORAGE_FAILED, "the server could not store the release: %s", err->message);
    }
    return fa_admission_apply_release(run, &command->release, err);
}

/* ---- The thread */

static uint64_t step(void *context)
{
    fa_run *run = context;
    place_change *changes = fa_queue_take_all(&run->cohort_worker.changes);
    fa_error err;
    if (!store_changes(run, changes, &err)) {
        fa_log_limited(FA_LOG_WARNING, "a restart may forget who has a place: %s", err.message);
    }
    free_changes(changes);
    for (fa_release_command *command; (command = fa_queue_take(&run->cohort_worker.commands));) {
        command->job->ok = release(run, command, command->job->err);
        event_active(command->job->done, 0, 0);
    }
    return take_back_places(run);
}

void fa_cohort_worker_init(fa_cohort_worker *self, const fa_state *state)
{
    fa_worker_init(&self->worker);
    self->changes = FA_QUEUE_OF(place_change, &self->worker);
    self->commands = FA_QUEUE_OF(fa_release_command, &self->worker);
    fa_cohort_log_init(&self->log, state);
}

bool fa_cohort_worker_start(fa_run *run, fa_error *err)
{
    return !run->admission.is_used ||
           (fa_cohort_log_resume(&run->cohort_worker.log, err) &&
            fa_worker_start(&run->cohort_worker.worker, "fedagg-cohort", step, run, err));
}

void fa_cohort_worker_stop(fa_cohort_worker *self)
{
    fa_worker_stop(&self->worker);
    free_changes(fa_queue_take_all(&self->changes));
    fa_cohort_log_close(&self->log);
}
