#include <inttypes.h>

#include "core/clock.h"
#include "server/run/internal.h"

/* An update that the collection refuses gives back the place that the round has just given it. */
static void show_collection(fa_run *run, fa_round_event event, fa_round_actions *actions, fa_error *err)
{
    if (actions->verdict != FA_PROCEED || !run->collection->observe ||
        run->collection->observe(run, &event, err)) {
        return;
    }
    if (event.kind == FA_EVENT_SUBMIT) {
        event.kind = FA_EVENT_LOST;
        *actions = fa_round_step(&run->writable_round, &event, NULL);
    }
    actions->verdict = FA_REFUSE;
}

fa_round_actions fa_coordinator_step(fa_run *run, fa_round_event event, fa_error *err)
{
    event.now = fa_now();
    fa_round_actions actions = fa_round_step(&run->writable_round, &event, err);
    show_collection(run, event, &actions, err);
    if (actions.overdue) {
        fa_run_log_overdue(&run->round);
    }
    if (actions.close) {
        fa_cohort_close(&run->admission.cohort, event.now);
    }
    return actions;
}

/* A precheck changes nothing in the round, so admission can still refuse the update. */
static fa_round_actions precheck(fa_run *run, const fa_update_meta *meta, bool knows_digest, fa_error *err)
{
    fa_round_actions actions = fa_coordinator_step(
        run, (fa_round_event){FA_EVENT_PRECHECK, .meta = meta, .knows_digest = knows_digest}, err);
    if (actions.verdict == FA_PROCEED && run->collection->admit) {
        actions.verdict = run->collection->admit(run, meta, 0, err);
    }
    if (actions.verdict == FA_PROCEED) {
        actions.verdict = fa_admission_admit(run, meta, err);
    }
    return actions;
}

static fa_round_actions submit(fa_run *run, const fa_update_meta *meta, fa_error *err)
{
    bool needs_admission =
        run->admission.is_used || run->collection->admit || fa_admission_is_blocked(run, meta->client);
    fa_round_actions actions =
        needs_admission ? precheck(run, meta, true, err) : (fa_round_actions){FA_PROCEED};
    if (actions.verdict == FA_PROCEED) {
        actions = fa_coordinator_step(run, (fa_round_event){FA_EVENT_SUBMIT, .meta = meta}, err);
    }
    if (actions.verdict == FA_PROCEED) {
        fa_cohort_move(&run->admission.cohort, meta->client, FA_PLACE_STORING, fa_now());
    }
    return actions;
}

static void cancel_alarm(fa_run *run)
{
    if (run->alarm) {
        event_del_noblock(run->alarm);
    }
}

/* The actions that must keep their order are carried out under the lock, and the rest after it. */
static void act_and_unlock(fa_run *run, const fa_round_actions *actions)
{
    if (actions->close) {
        fa_fold_worker_close_round(&run->fold_worker);
        cancel_alarm(run);
    } else if (actions->alarm > 0 && run->alarm && !evtimer_pending(run->alarm, NULL)) {
        struct timeval delay = fa_timeval(actions->alarm + FA_MILLISECOND);
        evtimer_add(run->alarm, &delay);
    }
    pthread_mutex_unlock(&run->lock);
    if (actions->moved) {
        fa_slot_announce(run->slot);
    } else if (actions->settled) {
        fa_signal_raise(&run->slot->settled);
    }
}

fa_round_actions fa_run_precheck(fa_run *run, const fa_update_meta *meta, bool knows_digest,
                                 fa_version **base, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_round_actions actions = base && !fa_run_admits(run, err) ? (fa_round_actions){FA_REFUSE}
                                                                : precheck(run, meta, knows_digest, err);
    fa_privacy_review_precheck(run, knows_digest, &actions, err);
    if (base && actions.verdict == FA_PROCEED) {
        *base = actions.round > run->newest->number ? fa_version_retain(run->newest)
                                                    : fa_bases_retain(&run->bases, actions.round - 1);
    }
    act_and_unlock(run, &actions);
    return actions;
}

fa_round_actions fa_run_submit(fa_run *run, fa_staged_update *update, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_round_actions actions =
        !fa_run_admits(run, err) ? (fa_round_actions){FA_REFUSE} : submit(run, &update->meta, err);
    if (actions.verdict == FA_PROCEED) {
        update->meta.staleness = actions.staleness;
        update->base = fa_bases_retain(&run->bases, actions.round - 1);
    }
    bool is_unchanged = actions.verdict == FA_PROCEED && update->meta.weight > 0 && !update->delta &&
                        fa_digest_equal(update->meta.digest, run->newest->digest);
    update->elapsed = fa_round_elapsed(&run->round, fa_now());
    act_and_unlock(run, &actions);
    if (is_unchanged) {
        fa_log_limited(FA_LOG_WARNING,
                       "'%s' sent the model back unchanged; check that it pushes what it trains",
                       update->meta.client);
    }
    if (actions.verdict == FA_PROCEED) {
        run->topology->commit_update(run, update);
    }
    return actions;
}

void fa_run_note_progress(fa_run *run, const fa_update_meta *meta, uint64_t received)
{
    if (run->collection->admit) {
        fa_error ignored; /* the next precheck gives any refusal */
        pthread_mutex_lock(&run->lock);
        run->collection->admit(run, meta, received, &ignored);
        pthread_mutex_unlock(&run->lock);
    }
}

fa_round_actions fa_run_ask(fa_run *run, const fa_task_request *request, bool stays, uint64_t *absence,
                            fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_round_actions actions = {.verdict = FA_EVALUATE};
    if (run->round.state != FA_ROUND_FINISHED && !fa_run_admits(run, err)) {
        actions.verdict = FA_REFUSE;
    } else if (request->evaluates && !fa_admission_is_blocked(run, request->client) &&
               fa_evaluations_ask(&run->evaluations, request->client, fa_now(), &actions.round)) {
        actions.round++;
        fa_worker_wake(&run->evaluation_worker.worker); /* the evaluation's clock may just have started */
    } else if (fa_admission_lets_ask(run, request, stays, absence)) {
        actions = fa_coordinator_step(run, (fa_round_event){FA_EVENT_ASK, .request = request}, err);
    } else {
        actions = (fa_round_actions){.verdict = FA_WAIT, .round = run->round.version + 1};
    }
    act_and_unlock(run, &actions);
    return actions;
}

void fa_coordinator_send(fa_run *run, fa_round_event_kind kind)
{
    pthread_mutex_lock(&run->lock);
    fa_coordinator_send_and_unlock(run, kind);
}

void fa_coordinator_send_and_unlock(fa_run *run, fa_round_event_kind kind)
{
    if (kind == FA_EVENT_PAUSE && !run->round.paused) {
        run->admission.paused_at = fa_now();
        cancel_alarm(run); /* an admin may change the timeout during the pause */
    } else if (kind == FA_EVENT_RESUME) {
        fa_cohort_resume(&run->admission.cohort, run->admission.paused_at, fa_now());
        fa_worker_wake(&run->cohort_worker.worker);
    }
    fa_round_actions actions = fa_coordinator_step(run, (fa_round_event){kind}, NULL);
    act_and_unlock(run, &actions);
}

void fa_coordinator_reconfigure(fa_run *run, bool sets_length)
{
    pthread_mutex_lock(&run->lock);
    fa_round_actions actions = {0};
    fa_evaluations_set_quorum(&run->evaluations, run->options.aggregate.clients_per_round);
    fa_admission_revise(run);
    fa_admission_remove_blocked(run);
    run->stopped_early = run->stopped_early && run->options.stop_after_stalled > 0;
    if (sets_length && !run->stopped_early) {
        uint64_t rounds = fa_privacy_last_round(run, run->round.version);
        if (fa_coordinator_step(run, (fa_round_event){FA_EVENT_SET_LENGTH, .rounds = rounds}, NULL).moved) {
            actions = fa_coordinator_step(run, (fa_round_event){FA_EVENT_TICK}, NULL);
            actions.moved = true;
            fa_cohort_close(&run->admission.cohort, fa_now()); /* it is open if the run has been cut short */
            fa_draw_shuffle(&run->admission.cohort.draw, run->round.version + 1);
            fa_admission_begin_round(run);
        }
    }
    fa_coordinator_update_evaluations(run);
    act_and_unlock(run, &actions);
}

bool fa_coordinator_would_fill(fa_run *run, uint64_t count)
{
    pthread_mutex_lock(&run->lock);
    bool fills = run->round.tally.accepted + count >= run->round.rules.clients_per_round;
    pthread_mutex_unlock(&run->lock);
    return fills;
}

void fa_run_settle_updates(fa_run *run, fa_update_queue *group, const fa_error *why_lost)
{
    /* No place is given up in between, so only the last event can close the round. */
    fa_round_actions actions = {0};
    pthread_mutex_lock(&run->lock);
    for (fa_staged_update *update; (update = STAILQ_FIRST(group));) {
        STAILQ_REMOVE_HEAD(group, link);
        fa_cohort_move(&run->admission.cohort, update->meta.client,
                       why_lost ? FA_PLACE_SENDING : FA_PLACE_ACCEPTED, fa_now());
        actions = fa_coordinator_step(
            run, (fa_round_event){why_lost ? FA_EVENT_LOST : FA_EVENT_STORED, .meta = &update->meta}, NULL);
        update->position = actions.position;
        if (why_lost) {
            *update->why_lost = *why_lost;
        } else {
            fa_fold_worker_submit(&run->fold_worker, update);
        }
        event_active(update->settled, 0, 0);
    }
    act_and_unlock(run, &actions);
}

void fa_coordinator_update_evaluations(fa_run *run)
{
    fa_evaluations_follow(&run->evaluations, run->round.version, run->round.state == FA_ROUND_FINISHED,
                          fa_now());
    fa_worker_wake(&run->evaluation_worker.worker);
}

uint64_t fa_coordinator_stop_early(fa_run *run)
{
    if (!fa_coordinator_step(run, (fa_round_event){FA_EVENT_STOP}, NULL).moved) {
        return 0;
    }
    run->stopped_early = true;
    if (run->round.state == FA_ROUND_FINISHED) {
        fa_cohort_close(&run->admission.cohort, fa_now());
    }
    fa_log(FA_LOG_INFO, "%s has stalled, so the run ends with version %" PRIu64,
           run->evaluations.rules.goal.metric, run->round.rules.rounds);
    fa_coordinator_update_evaluations(run);
    return run->round.rules.rounds;
}

void fa_coordinator_advance_and_unlock(fa_run *run, uint64_t version, bool drops_updates)
{
    fa_round_event published = {FA_EVENT_PUBLISHED, .version = version, .drops_updates = drops_updates};
    fa_round_actions actions = fa_coordinator_step(run, published, NULL);
    fa_admission_begin_round(run);
    fa_coordinator_update_evaluations(run);
    act_and_unlock(run, &actions);
}

void fa_coordinator_discard_and_unlock(fa_run *run)
{
    fa_round_actions actions = {0};
    if (run->round.state != FA_ROUND_PUBLISHING) {
        actions = fa_coordinator_step(run, (fa_round_event){FA_EVENT_DISCARD}, NULL);
    }
    act_and_unlock(run, &actions);
}

fa_version *fa_run_newest(fa_run *run)
{
    pthread_mutex_lock(&run->lock);
    fa_version *version = fa_version_retain(run->newest);
    pthread_mutex_unlock(&run->lock);
    return version;
}
