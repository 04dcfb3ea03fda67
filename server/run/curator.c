/* The curator thread: it records reports, concludes evaluations, stops a run that has stalled, and decides
 * which versions stay on disk. One thread does all four, since each depends on the one before. */
#include <unistd.h>

#include "core/clock.h"
#include "server/run/parts.h"

#define RETRY_INTERVAL FA_SECOND

void fa_run_report(fa_run *run, fa_report *report)
{
    fa_monitor_enter(&run->curator.monitor);
    STAILQ_INSERT_TAIL(&run->curator.reports, report, link);
    fa_monitor_leave_changed(&run->curator.monitor);
}

void fa_curator_wake(fa_curator *curator)
{
    fa_monitor_set(&curator->monitor, &curator->woken);
}

void fa_curator_stop(fa_curator *curator)
{
    fa_monitor_set(&curator->monitor, &curator->stopping);
    fa_thread_join(&curator->thread);
}

/* Returns false if this is the last time. */
static bool await_work(fa_curator *curator, uint64_t deadline, fa_report_queue *reports)
{
    fa_monitor_enter(&curator->monitor);
    while (STAILQ_EMPTY(&curator->reports) && !curator->woken && !curator->stopping && fa_now() < deadline) {
        fa_monitor_wait_until(&curator->monitor, deadline);
    }
    STAILQ_CONCAT(reports, &curator->reports);
    curator->woken = false;
    bool going_on = !curator->stopping;
    fa_monitor_leave(&curator->monitor);
    return going_on;
}

/* What was appended has counted already. If this fails it stays in the buffer, for the next commit. */
static bool commit(fa_run *run, fa_error *err)
{
    fa_evaluation_log *log = &run->evaluations;
    if (!fa_records_commit(&log->file, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    log->intact_bytes = log->file.synced;
    pthread_mutex_unlock(&run->lock);
    return true;
}

/* ---- Reports */

static bool record(fa_run *run, fa_report *report, fa_error *err)
{
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_REPORT;
    event.report = report->record;
    fa_claim claim;
    fa_metric metrics[FA_MAX_METRICS];
    if (!fa_report_read(report->record, &claim, metrics, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    fa_report_need need = fa_jury_need(&run->jury, claim.client, report->record->version);
    pthread_mutex_unlock(&run->lock);
    report->counted = need != FA_REPORT_UNWANTED;
    if (need != FA_REPORT_WANTED) {
        return true;
    }
    if (!fa_evaluation_log_append(&run->evaluations, &event, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    bool counted = fa_jury_count(&run->jury, &claim, report->record->version, fa_now(), err);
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
    bool stored = !any || commit(run, &err);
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

/* With the lock. Returns the conclusion to record, or NULL: if none is ripe, with `next_look` set. */
static Fedagg__Store__Event *conclude_next(fa_run *run, uint64_t *next_look)
{
    fa_jury *jury = &run->jury;
    const fa_evaluation *ripe;
    while ((ripe = fa_jury_ripe(jury, fa_now(), next_look)) && ripe->deadline == 0 &&
           ripe->tally.accepted == 0) {
        fa_jury_conclude(jury); /* nobody evaluates, so there is nothing to say */
    }
    fa_error err;
    Fedagg__Store__Event *event = ripe ? fa_evaluation_describe(jury, ripe, &err) : NULL;
    if (!event) {
        *next_look = ripe ? fa_now() + RETRY_INTERVAL : *next_look;
        return NULL;
    }
    double score;
    fa_report_evaluated(event->conclusion->summary, &jury->rules.goal, fa_jury_score(jury, ripe, &score));
    fa_jury_conclude(jury);
    uint64_t limit = run->host->config->stop_after_stalled;
    if (limit > 0 && jury->stalled >= limit && !run->stopped_early) {
        event->conclusion->last_round = fa_coordinator_stop_early(run);
        event->conclusion->stalled_limit = limit;
    }
    fa_evaluation_log_remember(&run->evaluations, event);
    return event;
}

/* Returns when to look again. */
static uint64_t conclude_ripe(fa_run *run)
{
    for (;;) {
        uint64_t next_look;
        pthread_mutex_lock(&run->lock);
        const Fedagg__Store__Event *event = conclude_next(run, &next_look);
        pthread_mutex_unlock(&run->lock);
        if (!event) {
            return next_look;
        }
        fa_error err;
        if (!fa_evaluation_log_append(&run->evaluations, event, &err) || !commit(run, &err)) {
            fa_log_limited(FA_LOG_WARNING, "cannot record an evaluation yet: %s", err.message);
        }
        if (event->conclusion->last_round > 0) {
            fa_host_announce(run->host);
        }
    }
}

/* ---- Versions */

static void keep_versions(fa_run *run)
{
    const fa_state *state = &run->host->state;
    const fa_jury *jury = &run->jury;
    uint64_t spared[FA_OPEN_EVALUATIONS + 1];
    fa_retention retention = {.keep = run->host->config->keep_versions, .spared = spared};
    pthread_mutex_lock(&run->lock);
    retention.newest = jury->newest;
    for (size_t i = 0; i < jury->open_count; i++) {
        spared[retention.spared_count++] = jury->open[i].version;
    }
    pthread_mutex_unlock(&run->lock);

    /* Only this thread changes which is best. */
    if (jury->has_best) {
        spared[retention.spared_count++] = jury->best_version;
    }
    fa_error err;
    if (jury->has_best && run->curator.linked_best != jury->best_version + 1 &&
        access(fa_model_path(state, jury->best_version).text, F_OK) == 0) {
        run->curator.linked_best = jury->best_version + 1;
        if (!fa_version_link(state, FA_BEST, jury->best_version, &err)) {
            fa_log(FA_LOG_WARNING, "%s", err.message);
        }
    }
    fa_version_prune(state, &retention);
}

void *fa_curator_main(void *context)
{
    fa_run *run = context;
    fa_report_queue reports = STAILQ_HEAD_INITIALIZER(reports);
    uint64_t next_look = 0;
    for (bool going_on = true; going_on;) {
        going_on = await_work(&run->curator, next_look, &reports);
        record_all(run, &reports);
        next_look = conclude_ripe(run);
        keep_versions(run);
        answer_all(&reports); /* last, so that whoever completes an evaluation sees its effects */
    }
    return NULL;
}
