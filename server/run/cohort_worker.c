/* The steward thread, which runs only with a cohort or under --hold. It stores an admin's release and then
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

void fa_steward_init(fa_steward *steward, const fa_state *state)
{
    fa_monitor_init(&steward->monitor);
    STAILQ_INIT(&steward->notes);
    STAILQ_INIT(&steward->orders);
    fa_cohort_log_init(&steward->log, state);
}

void fa_steward_wake(fa_steward *steward)
{
    fa_monitor_set(&steward->monitor, &steward->woken);
}

static void free_notes(fa_place_notes *notes)
{
    for (fa_place_note *note; (note = STAILQ_FIRST(notes));) {
        STAILQ_REMOVE_HEAD(notes, link);
        free(note);
    }
}

void fa_steward_stop(fa_steward *steward)
{
    fa_monitor_set(&steward->monitor, &steward->stopping);
    fa_thread_join(&steward->thread);
    free_notes(&steward->notes);
    fa_cohort_log_close(&steward->log);
}

/* ---- Places */

void fa_steward_note(fa_run *run, const char *client, fa_place place)
{
    fa_steward *steward = &run->steward;
    size_t size = strlen(client) + 1;
    fa_monitor_enter(&steward->monitor);
    bool has_room = steward->note_count < run->gate.cohort.places + FA_SPARE_PLACE_NOTES;
    fa_place_note *note = has_room ? malloc(sizeof *note + size) : NULL;
    if (note) {
        *note = (fa_place_note){.round = run->gate.cohort.round, .at = fa_gate_clock(run), .place = place};
        memcpy(note->client, client, size);
        STAILQ_INSERT_TAIL(&steward->notes, note, link);
        steward->note_count++;
    }
    steward->woken = true;
    fa_monitor_leave_changed(&steward->monitor);
}

static bool log_notes(fa_run *run, const fa_place_notes *notes, fa_error *err)
{
    fa_cohort_log *log = &run->steward.log;
    pthread_mutex_lock(&run->lock);
    uint64_t limit = fa_cohort_log_limit(run->gate.cohort.rules.places);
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
    uint64_t before = fa_cohort_count(&run->gate.cohort).abandoned;
    bool freed = !run->round.paused && fa_cohort_tick(&run->gate.cohort, fa_now(), &next);
    uint64_t abandoned = fa_cohort_count(&run->gate.cohort).abandoned - before;
    uint64_t round = run->gate.cohort.round;
    pthread_mutex_unlock(&run->lock);
    if (abandoned > 0) {
        fa_log_limited(FA_LOG_INFO,
                       "round %" PRIu64 ": %" PRIu64 " of its places brought no update within %s", round,
                       abandoned, fa_name_duration(run->config.cohort.abandon_after).text);
    }
    if (freed) {
        fa_host_announce(run->host);
    }
    return fa_max(next, fa_now() + SHORTEST_TICK);
}

/* ---- Releases */

void fa_run_release(fa_run *run, fa_release_order *order)
{
    fa_monitor_enter(&run->steward.monitor);
    STAILQ_INSERT_TAIL(&run->steward.orders, order, link);
    fa_monitor_leave_changed(&run->steward.monitor);
}

/* With the lock. Fails unless the order opens the round that is held, or repeats what has been done. */
static bool judge(const fa_run *run, fa_release_order *order, fa_error *err)
{
    const Fedagg__V1__ReleaseRequest *terms = order->release.terms;
    uint64_t at_hand = run->round.version + 1;
    order->repeated = terms->round < at_hand || !fa_gate_awaits_release(run);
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
    if (order->repeated) {
        return fa_digest_equal(order->release.digest, run->gate.release.digest) ||
               fa_fail(err, FA_STALE_ROUND, "round %" PRIu64 " has been opened already, on other terms",
                       at_hand);
    }
    return terms->n_cohort == 0 || terms->n_cohort >= run->config.min_clients ||
           fa_fail(err, FA_INVALID,
                   "a cohort of %zu could never close the round, since --min-clients is %" PRIu64,
                   terms->n_cohort, run->config.min_clients);
}

static bool release(fa_run *run, fa_release_order *order, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    bool ok = judge(run, order, err);
    pthread_mutex_unlock(&run->lock);
    if (!ok || order->repeated) {
        return ok;
    }
    Fedagg__Store__Decision decision = FEDAGG__STORE__DECISION__INIT;
    decision.release = order->release.terms;
    decision.round = decision.release->round;
    if (!fa_cohort_log_store(&run->steward.log, &decision, err)) {
        return fa_fail(err, FA_STORAGE_FAILED, "the server could not store the release: %s", err->message);
    }
    pthread_mutex_lock(&run->lock);
    ok = !fa_gate_awaits_release(run) ||
         fa_gate_open(run, &order->release, err); /* it may have stopped early */
    pthread_mutex_unlock(&run->lock);
    if (ok) {
        fa_log(FA_LOG_INFO, "an admin has released round %" PRIu64, decision.round);
        fa_host_announce(run->host);
    }
    return ok;
}

/* ---- The thread */

/* Returns false if this is the last time. */
static bool await_work(fa_steward *steward, uint64_t deadline, fa_place_notes *notes,
                       fa_release_orders *orders)
{
    fa_monitor_enter(&steward->monitor);
    while (STAILQ_EMPTY(&steward->orders) && !steward->woken && !steward->stopping && fa_now() < deadline) {
        fa_monitor_wait_until(&steward->monitor, deadline);
    }
    STAILQ_CONCAT(notes, &steward->notes);
    STAILQ_CONCAT(orders, &steward->orders);
    steward->note_count = 0;
    steward->woken = false;
    bool going_on = !steward->stopping;
    fa_monitor_leave(&steward->monitor);
    return going_on;
}

static void *steward_main(void *context)
{
    fa_run *run = context;
    fa_place_notes notes = STAILQ_HEAD_INITIALIZER(notes);
    fa_release_orders orders = STAILQ_HEAD_INITIALIZER(orders);
    uint64_t next_look = 0;
    for (bool going_on = true; going_on; next_look = take_back_places(run)) {
        going_on = await_work(&run->steward, next_look, &notes, &orders);
        fa_error err;
        if (!log_notes(run, &notes, &err)) {
            fa_log_limited(FA_LOG_WARNING, "a restart may forget who has a place: %s", err.message);
        }
        free_notes(&notes);
        for (fa_release_order *order; (order = STAILQ_FIRST(&orders));) {
            STAILQ_REMOVE_HEAD(&orders, link);
            order->job->ok = release(run, order, order->job->err);
            event_active(order->job->done, 0, 0);
        }
    }
    return NULL;
}

bool fa_steward_start(fa_run *run, fa_error *err)
{
    return !run->gate.is_used ||
           (fa_cohort_log_resume(&run->steward.log, err) &&
            fa_thread_start(&run->steward.thread, "fedagg-steward", steward_main, run, err));
}
