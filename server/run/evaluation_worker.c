/* The evaluation worker: it records reports, concludes evaluations, stops a run that has stalled, and decides
 * which versions stay on disk. One thread does all four, since each depends on the one before. */
#include "core/checked.h"
#include "core/clock.h"
#include "server/run/internal.h"
#include "server/store/link.h"

#define RETRY_INTERVAL FA_SECOND

/* What was appended has counted already. If this fails it stays in the buffer, for the next commit. */
static bool commit(fa_run *run, fa_error *err)
{
    fa_evaluation_log *log = &run->evaluation_log;
    if (!fa_evaluation_log_catch_up(log, err) || !fa_records_commit(&log->file, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    log->intact_bytes = log->file.synced;
    log->is_behind = false;
    pthread_mutex_unlock(&run->lock);
    return true;
}

/* ---- Reports */

fa_report_need fa_run_judge_report(fa_run *run, const Fedagg__V1__ClientRecord *record)
{
    pthread_mutex_lock(&run->lock);
    fa_report_need need = fa_admission_is_blocked(run, record->client)
                              ? FA_REPORT_UNWANTED
                              : fa_evaluations_receive(&run->evaluations, record->client, record->version);
    pthread_mutex_unlock(&run->lock);
    return need;
}

static bool record(fa_run *run, fa_report *report, fa_error *err)
{
    fa_update_meta meta;
    fa_metric metrics[FA_MAX_METRICS];
    if (!fa_report_read(report->record, &meta, metrics, err)) {
        return false;
    }
    fa_report_need need = fa_run_judge_report(run, report->record);
    report->counted = need != FA_REPORT_UNWANTED;
    if (need != FA_REPORT_WANTED) {
        return true;
    }
    if (!fa_evaluation_log_append_report(&run->evaluation_log, report->record, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    bool counted = fa_evaluations_count(&run->evaluations, &meta, report->record->version, fa_now(), err);
    pthread_mutex_unlock(&run->lock);
    return counted;
}

static void record_all(fa_run *run, fa_report *reports)
{
    bool any = false;
    for (fa_report *report = reports; report; report = STAILQ_NEXT(report, link)) {
        report->job->ok = record(run, report, report->job->err);
        any |= report->counted;
    }
    fa_error err;
    bool stored = !any || commit(run, &err);
    for (fa_report *report = reports; report; report = STAILQ_NEXT(report, link)) {
        if (report->counted && (!stored || !report->job->ok)) {
            report->job->ok =
                fa_fail(report->job->err, FA_STORAGE_FAILED, "the server could not store the report: %s",
                        stored ? report->job->err->message : err.message);
        }
    }
}

/* ---- Conclusions */

/* With the lock. Returns the oldest evaluation that is due and has begun, or NULL with `due_at` set. */
static const fa_evaluation *next_due(fa_evaluations *evaluations, uint64_t *due_at)
{
    const fa_evaluation *due;
    while ((due = fa_evaluations_due(evaluations, fa_now(), due_at)) && due->deadline == 0) {
        fa_evaluations_conclude(evaluations); /* nobody evaluates, so there is nothing to say */
    }
    return due;
}

/* Whether stopping would end the run any sooner: a round that has an update goes on regardless. */
static bool has_rounds_to_spare(const fa_round *round)
{
    bool under_way = round->tally.accepted + round->pending > 0;
    return round->rules.rounds == 0 || round->version + under_way < round->rules.rounds;
}

/* With the lock. Concludes the oldest evaluation, which `event` describes, and takes the event. */
static void conclude(fa_run *run, Fedagg__Store__Event *event)
{
    fa_evaluations *evaluations = &run->evaluations;
    fa_run_log_evaluated(event->conclusion->summary, &evaluations->rules.goal);
    fa_evaluations_conclude(evaluations);
    uint64_t limit = run->options.stop_after_stalled;
    if (limit > 0 && evaluations->stalled >= limit && !run->stopped_early &&
        has_rounds_to_spare(&run->round)) {
        event->conclusion->last_round = fa_coordinator_stop_early(run);
        event->conclusion->stalled_limit = limit;
    }
    fa_evaluation_log_conclude(&run->evaluation_log, event);
}

/* Concludes what is due. `next_look` gets when to look again. */
static bool conclude_due(fa_run *run, uint64_t *next_look, fa_error *err)
{
    while (fa_evaluation_log_catch_up(&run->evaluation_log, err)) {
        pthread_mutex_lock(&run->lock);
        const fa_evaluation *due = next_due(&run->evaluations, next_look);
        Fedagg__Store__Event *event = due ? fa_evaluation_describe(&run->evaluations, due, err) : NULL;
        if (event) {
            conclude(run, event);
        }
        pthread_mutex_unlock(&run->lock);
        if (!event) {
            return !due;
        }
    }
    return false;
}

/* Returns when to look again. */
static uint64_t settle_evaluations(fa_run *run)
{
    bool had_stopped = run->stopped_early;
    uint64_t next_look;
    fa_error err;
    if (!conclude_due(run, &next_look, &err) || (run->evaluation_log.is_behind && !commit(run, &err))) {
        fa_log_limited(FA_LOG_WARNING, "cannot record an evaluation yet: %s", err.message);
        next_look = fa_now() + RETRY_INTERVAL;
    }
    if (run->stopped_early != had_stopped) {
        fa_slot_announce(run->slot);
        fa_run_drop_stale_uploads(run);
    }
    return next_look;
}

/* ---- Versions */

/* Returns whether there is a link to a best version, and which that is. One that an earlier --keep-best left
 * stays until there is another. */
static bool link_best(const fa_run *run, uint64_t *linked)
{
    const fa_evaluations *evaluations = &run->evaluations; /* only this thread changes which is best */
    const fa_state *state = &run->slot->state;
    bool has_link = fa_link_read(state, FA_BEST, linked);
    if (!evaluations->has_best || run->evaluation_log.is_behind ||
        (has_link && *linked == evaluations->best_version)) {
        return has_link;
    }
    fa_error err;
    if (!fa_link_set(state, FA_BEST, evaluations->best_version, &err)) {
        fa_log_limited(FA_LOG_WARNING, "%s", err.message);
        return has_link;
    }
    *linked = evaluations->best_version;
    return true;
}

static void keep_versions(fa_run *run)
{
    const fa_evaluations *evaluations = &run->evaluations;
    uint64_t spared[FA_OPEN_EVALUATIONS + 2];
    fa_retention retention = {.keep = run->slot->config->keep_versions, .spared = spared};
    retention.spared_count = link_best(run, &spared[0]);
    pthread_mutex_lock(&run->lock);
    retention.newest = evaluations->newest;
    if (retention.keep > 0) {
        retention.keep = fa_max(retention.keep, evaluations->newest + 1 - fa_round_oldest_base(&run->round));
    }
    for (size_t i = 0; i < evaluations->open_count; i++) {
        spared[retention.spared_count++] = evaluations->open[i].version;
    }
    if (evaluations->has_best) {
        spared[retention.spared_count++] = evaluations->best_version;
    }
    pthread_mutex_unlock(&run->lock);
    fa_version_prune(&run->slot->state, &retention);
}

uint64_t fa_evaluation_worker_step(void *context)
{
    fa_run *run = context;
    fa_report *report = fa_queue_take_all(&run->evaluation_worker.reports);
    record_all(run, report);
    uint64_t next_look = settle_evaluations(run);
    keep_versions(run);
    /* The answers come last, so that whoever completes an evaluation sees its effects. */
    for (fa_report *next; report; report = next) {
        next = STAILQ_NEXT(report, link);
        event_active(report->job->done, 0, 0);
    }
    return next_look;
}

/* ---- For a topology that takes these steps on its own thread, and does not start the worker */

bool fa_run_propose_conclusion(fa_run *run, Fedagg__Store__Event **conclusion, fa_error *err)
{
    uint64_t due_at;
    pthread_mutex_lock(&run->lock);
    const fa_evaluation *due = next_due(&run->evaluations, &due_at);
    *conclusion = due ? fa_evaluation_describe(&run->evaluations, due, err) : NULL;
    pthread_mutex_unlock(&run->lock);
    return !due || *conclusion;
}

bool fa_run_sync_evaluations(fa_run *run, fa_error *err)
{
    if (run->evaluation_log.file.size != run->evaluation_log.intact_bytes && !commit(run, err)) {
        return false;
    }
    fa_worker *worker = &run->evaluation_worker.worker;
    fa_monitor_enter(&worker->monitor);
    bool was_woken = worker->woken;
    worker->woken = false;
    fa_monitor_leave(&worker->monitor);
    if (was_woken) {
        uint64_t ignored;
        pthread_mutex_lock(&run->lock);
        next_due(&run->evaluations, &ignored);
        pthread_mutex_unlock(&run->lock);
        keep_versions(run);
    }
    return true;
}
