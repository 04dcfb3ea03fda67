/* The cohort worker, which runs only with a cohort or under --hold. It stores an admin's release and then
 * opens the gate, takes back places whose time is up, and logs each change of place.
 *
 * Nobody waits for a change of place to be logged. A crash may lose the last few, which leaves their places
 * free for the same clients to take again, and the counts still add up. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"
#include "server/run/internal.h"

#define SHORTEST_TICK (5 * FA_MILLISECOND)

struct fa_place_note {
    STAILQ_ENTRY(fa_place_note) link;
    uint64_t round, at;
    fa_place place;
    char client[];
};

void fa_cohort_worker_init(fa_cohort_worker *cohort_worker, const fa_state *state)
{
    fa_monitor_init(&cohort_worker->monitor);
    STAILQ_INIT(&cohort_worker->notes);
    STAILQ_INIT(&cohort_worker->commands);
    fa_cohort_log_init(&cohort_worker->log, state);
}

void fa_cohort_worker_wake(fa_cohort_worker *cohort_worker)
{
    fa_monitor_set(&cohort_worker->monitor, &cohort_worker->woken);
}

static void free_notes(fa_place_notes *notes)
{
    for (fa_place_note *note; (note = STAILQ_FIRST(notes));) {
        STAILQ_REMOVE_HEAD(notes, link);
        free(note);
    }
}

void fa_cohort_worker_stop(fa_cohort_worker *cohort_worker)
{
    fa_monitor_set(&cohort_worker->monitor, &cohort_worker->stopping);
    fa_thread_join(&cohort_worker->thread);
    free_notes(&cohort_worker->notes);
    fa_cohort_log_close(&cohort_worker->log);
}

/* ---- Places */

void fa_cohort_worker_note(fa_run *run, const char *client, fa_place place)
{
    fa_cohort_worker *cohort_worker = &run->cohort_worker;
    size_t size = strlen(client) + 1;
    fa_monitor_enter(&cohort_worker->monitor);
    bool has_room = cohort_worker->note_count < run->admission.cohort.places + FA_SPARE_PLACE_NOTES;
    fa_place_note *note = has_room ? malloc(sizeof *note + size) : NULL;
    if (note) {
        *note = (fa_place_note){
            .round = run->admission.cohort.round, .at = fa_admission_clock(run), .place = place};
        memcpy(note->client, client, size);
        STAILQ_INSERT_TAIL(&cohort_worker->notes, note, link);
        cohort_worker->note_count++;
    }
    cohort_worker->woken = true;
    fa_monitor_leave_changed(&cohort_worker->monitor);
}

static bool log_notes(fa_run *run, const fa_place_notes *notes, fa_error *err)
{
    fa_cohort_log *log = &run->cohort_worker.log;
    pthread_mutex_lock(&run->lock);
    uint64_t limit = fa_cohort_log_limit(run->admission.cohort.rules.places);
    pthread_mutex_unlock(&run->lock);
    bool any = false;
    fa_place_note *note;
    STAILQ_FOREACH(note, notes, link)
    {
        Fedagg__Store__Decision decision = FEDAGG__STORE__DECISION__INIT;
        decision.round = note->round;
        decision.client = note->client;
        decision.place = note->place;
        decision.at = note->at;
        bool fits = note->round != log->round || log->file.size < limit;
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
    uint64_t abandoned = fa_cohort_count(&run->admission.cohort).abandoned - before;
    uint64_t round = run->admission.cohort.round;
    pthread_mutex_unlock(&run->lock);
    if (abandoned > 0) {
        fa_log_limited(FA_LOG_INFO,
                       "round %" PRIu64 ": %" PRIu64 " of its places brought no update within %s", round,
                       abandoned, fa_name_duration(run->config.cohort.abandon_after).text);
    }
    if (freed) {
        fa_slot_announce(run->slot);
    }
    return fa_max(next, fa_now() + SHORTEST_TICK);
}

/* ---- Releases */

void fa_run_release(fa_run *run, fa_release_command *command)
{
    fa_monitor_enter(&run->cohort_worker.monitor);
    STAILQ_INSERT_TAIL(&run->cohort_worker.commands, command, link);
    fa_monitor_leave_changed(&run->cohort_worker.monitor);
}

/* With the lock. Fails unless the order opens the round that is held, or repeats what has been done. */
static bool judge(const fa_run *run, fa_release_command *command, fa_error *err)
{
    const Fedagg__V1__ReleaseRequest *terms = command->release.terms;
    uint64_t at_hand = run->round.version + 1;
    command->repeated = terms->round < at_hand || !fa_admission_awaits_release(run);
    if (terms->round < at_hand) {
        return true;
    }
    if (run->round.state == FA_ROUND_FINISHED) {
        return fa_fail(err, FA_RUN_FINISHED, "the run has finished, and has no round %" PRIu64, terms->round);
    }
    if (terms->round > at_hand) {
        return fa_fail(err, FA_FUTURE_ROUND,
                       "round %" PRIu64 " cannot be released before round %" PRIu64 " is over", terms->round,
                       at_hand);
    }
    if (command->repeated) {
        return fa_digest_equal(command->release.digest, run->admission.release.digest) ||
               fa_fail(err, FA_STALE_ROUND, "round %" PRIu64 " has been opened already, on other terms",
                       at_hand);
    }
    return terms->n_cohort == 0 || terms->n_cohort >= run->config.aggregate.min_clients ||
           fa_fail(err, FA_INVALID,
                   "a cohort of %zu could never close the round, since --min-clients is %" PRIu64,
                   terms->n_cohort, run->config.aggregate.min_clients);
}

static bool release(fa_run *run, fa_release_command *command, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    bool ok = judge(run, command, err);
    pthread_mutex_unlock(&run->lock);
    if (!ok || command->repeated) {
        return ok;
    }
    Fedagg__Store__Decision decision = FEDAGG__STORE__DECISION__INIT;
    decision.release = command->release.terms;
    decision.round = decision.release->round;
    if (!fa_cohort_log_store(&run->cohort_worker.log, &decision, err)) {
        return fa_fail(err, FA_STORAGE_FAILED, "the server could not store the release: %s", err->message);
    }
    pthread_mutex_lock(&run->lock);
    ok = !fa_admission_awaits_release(run) ||
         fa_admission_open(run, &command->release, err); /* it may have stopped early */
    pthread_mutex_unlock(&run->lock);
    if (ok) {
        fa_log(FA_LOG_INFO, "an admin has released round %" PRIu64, decision.round);
        fa_slot_announce(run->slot);
    }
    return ok;
}

/* ---- The thread */

/* Returns false if this is the last time. */
static bool await_work(fa_cohort_worker *cohort_worker, uint64_t deadline, fa_place_notes *notes,
                       fa_release_commands *commands)
{
    fa_monitor_enter(&cohort_worker->monitor);
    while (STAILQ_EMPTY(&cohort_worker->commands) && !cohort_worker->woken && !cohort_worker->stopping &&
           fa_now() < deadline) {
        fa_monitor_wait_until(&cohort_worker->monitor, deadline);
    }
    STAILQ_CONCAT(notes, &cohort_worker->notes);
    STAILQ_CONCAT(commands, &cohort_worker->commands);
    cohort_worker->note_count = 0;
    cohort_worker->woken = false;
    bool going_on = !cohort_worker->stopping;
    fa_monitor_leave(&cohort_worker->monitor);
    return going_on;
}

static void *cohort_worker_main(void *context)
{
    fa_run *run = context;
    fa_place_notes notes = STAILQ_HEAD_INITIALIZER(notes);
    fa_release_commands commands = STAILQ_HEAD_INITIALIZER(commands);
    uint64_t next_look = 0;
    for (bool going_on = true; going_on; next_look = take_back_places(run)) {
        going_on = await_work(&run->cohort_worker, next_look, &notes, &commands);
        fa_error err;
        if (!log_notes(run, &notes, &err)) {
            fa_log_limited(FA_LOG_WARNING, "a restart may forget who has a place: %s", err.message);
        }
        free_notes(&notes);
        for (fa_release_command *command; (command = STAILQ_FIRST(&commands));) {
            STAILQ_REMOVE_HEAD(&commands, link);
            command->job->ok = release(run, command, command->job->err);
            event_active(command->job->done, 0, 0);
        }
    }
    return NULL;
}

bool fa_cohort_worker_start(fa_run *run, fa_error *err)
{
    return !run->admission.is_used ||
           (fa_cohort_log_resume(&run->cohort_worker.log, err) &&
            fa_thread_start(&run->cohort_worker.thread, "fedagg-cohort", cohort_worker_main, run, err));
}
