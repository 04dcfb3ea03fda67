/* The evaluation worker: it records reports, concludes evaluations, stops a run that has stalled, and decides
 * which versions stay on disk. One thread does all four, since each depends on the one before. */
#include "core/checked.h"
#include "core/clock.h"
#include "server/run/internal.h"
#include "server/store/link.h"

#define RETRY_INTERVAL FA_SECOND

void fa_evaluation_worker_submit(fa_run *run, fa_report *report)
{
    fa_monitor_enter(&run->evaluation_worker.monitor);
    STAILQ_INSERT_TAIL(&run->evaluation_worker.reports, report, link);
    fa_monitor_leave_changed(&run->evaluation_worker.monitor);
}

void fa_evaluation_worker_wake(fa_evaluation_worker *evaluation_worker)
{
    fa_monitor_set(&evaluation_worker->monitor, &evaluation_worker->woken);
}

void fa_evaluation_worker_stop(fa_evaluation_worker *evaluation_worker)
{
    fa_monitor_set(&evaluation_worker->monitor, &evaluation_worker->stopping);
    fa_thread_join(&evaluation_worker->thread);
}

/* Returns false if this is the last time. */
static bool await_work(fa_evaluation_worker *evaluation_worker, uint64_t deadline, fa_report_queue *reports)
{
    fa_monitor_enter(&evaluation_worker->monitor);
    while (STAILQ_EMPTY(&evaluation_worker->reports) && !evaluation_worker->woken &&
           !evaluation_worker->stopping && fa_now() < deadline) {
        fa_monitor_wait_until(&evaluation_worker->monitor, deadline);
    }
    STAILQ_CONCAT(reports, &evaluation_worker->reports);
    evaluation_worker->woken = false;
    bool going_on = !evaluation_worker->stopping;
    fa_monitor_leave(&evaluation_worker->monitor);
    return going_on;
}

/* What was appended has counted already. If this fails it stays in the buffer, for the next commit. */
bool fa_evaluation_worker_commit(fa_run *run, fa_error *err)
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
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_REPORT;
    event.report = report->record;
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
    if (!fa_evaluation_log_append(&run->evaluation_log, &event, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    bool counted = fa_evaluations_count(&run->evaluations, &meta, report->record->version, fa_now(), err);
    pthread_mutex_unlock(&run->lock);
    return counted;
}

static void record_all(fa_run *run, fa_report_queue *reports)
{
    bool any = false;
    fa_report *report;
    STAILQ_FOREACH(report, reports, link)
    {
        report->job->ok = record(run, report, report->job->err);
        any |= report->counted;
    }
    fa_error err;
    bool stored = !any || fa_evaluation_worker_commit(run, &err);
    STAILQ_FOREACH(report, reports, link)
    {
        if (report->counted && (!stored || !report->job->ok)) {
            report->job->ok =
                fa_fail(report->job->err, FA_STORAGE_FAILED, "the server could not store the report: %s",
                        stored ? report->job->err->message : err.message);
        }
    }
}

static void answer_all(fa_report_queue *reports)
{
    for (fa_report *report; (report = STAILQ_FIRST(reports));) {
        STAILQ_REMOVE_HEAD(reports, link);
        event_active(report->job->done, 0, 0);
    }
}

/* ---- Conclusions */

const fa_evaluation *fa_evaluation_worker_next_ripe(fa_evaluations *evaluations, uint64_t *ripe_at)
{
    const fa_evaluation *ripe;
    while ((ripe = fa_evaluations_ripe(evaluations, fa_now(), ripe_at)) && ripe->deadline == 0) {
        fa_evaluations_conclude(evaluations); /* nobody evaluates, so there is nothing to say */
    }
    return ripe;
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
    fa_report_evaluated(event->conclusion->summary, &evaluations->rules.goal,
                        fa_evaluations_has_score(evaluations, evaluations->open));
    fa_evaluations_conclude(evaluations);
    uint64_t limit = run->config.stop_after_stalled;
    if (limit > 0 && evaluations->stalled >= limit && !run->stopped_early &&
        has_rounds_to_spare(&run->round)) {
        event->conclusion->last_round = fa_coordinator_stop_early(run);
        event->conclusion->stalled_limit = limit;
    }
    fa_evaluation_log_conclude(&run->evaluation_log, event);
}

/* Concludes what is ripe. `next_look` gets when to look again. */
static bool conclude_ripe(fa_run *run, uint64_t *next_look, fa_error *err)
{
    while (fa_evaluation_log_catch_up(&run->evaluation_log, err)) {
        pthread_mutex_lock(&run->lock);
        const fa_evaluation *ripe = fa_evaluation_worker_next_ripe(&run->evaluations, next_look);
        Fedagg__Store__Event *event = ripe ? fa_evaluation_describe(&run->evaluations, ripe, err) : NULL;
        if (event) {
            conclude(run, event);
        }
        pthread_mutex_unlock(&run->lock);
        if (!event) {
            return !ripe;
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
    if (!conclude_ripe(run, &next_look, &err) ||
        (run->evaluation_log.is_behind && !fa_evaluation_worker_commit(run, &err))) {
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

void fa_evaluation_worker_tidy(fa_run *run)
{
    fa_monitor_enter(&run->evaluation_worker.monitor);
    bool was_woken = run->evaluation_worker.woken;
    run->evaluation_worker.woken = false;
    fa_monitor_leave(&run->evaluation_worker.monitor);
    if (was_woken) {
        uint64_t ignored;
        pthread_mutex_lock(&run->lock);
        fa_evaluation_worker_next_ripe(&run->evaluations, &ignored);
        pthread_mutex_unlock(&run->lock);
        keep_versions(run);
    }
}

void *fa_evaluation_worker_main(void *context)
{
    fa_run *run = context;
    fa_report_queue reports = STAILQ_HEAD_INITIALIZER(reports);
    uint64_t next_look = 0;
    for (bool going_on = true; going_on;) {
        going_on = await_work(&run->evaluation_worker, next_look, &reports);
        record_all(run, &reports);
        next_look = settle_evaluations(run);
        keep_versions(run);
        answer_all(&reports); /* last, so that whoever completes an evaluation sees its effects */
    }
    return NULL;
}
