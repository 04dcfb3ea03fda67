#include "server/store/evaluation_log.h"

#include <string.h>
#include <unistd.h>

#include "rpc/message.h"
#include "server/round/metric_map.h"
#include "server/store/version.h"

void fa_evaluation_log_init(fa_evaluation_log *log, const fa_state *state)
{
    *log = (fa_evaluation_log){.state = state, .file = FA_RECORDS_CLOSED};
}

void fa_evaluation_log_close(fa_evaluation_log *log)
{
    fa_records_close(&log->file);
    for (size_t i = 0; i < FA_RECENT_EVALUATIONS; i++) {
        fedagg__store__event__free_unpacked(log->recent[i], NULL);
    }
}

static void remember(fa_evaluation_log *log, Fedagg__Store__Event *event)
{
    if (event->conclusion->last_round > 0) {
        log->last_round = event->conclusion->last_round;
        log->stalled_limit = event->conclusion->stalled_limit;
    }
    Fedagg__Store__Event **slot = &log->recent[log->conclusions++ % FA_RECENT_EVALUATIONS];
    fedagg__store__event__free_unpacked(*slot, NULL);
    *slot = event;
}

bool fa_report_read(const Fedagg__V1__ClientRecord *report, fa_update_meta *meta,
                    fa_metric metrics[FA_MAX_METRICS], fa_error *err)
{
    *meta = (fa_update_meta){.client = report->client,
                             .weight = report->weight,
                             .metrics = metrics,
                             .metric_count = report->n_metrics};
    return fa_metric_map_read(report->metrics, report->n_metrics, metrics, err) &&
           fa_check_update_meta(meta, err);
}

void fa_conclusion_read(const Fedagg__Store__Conclusion *stored, const fa_goal *goal, fa_conclusion *read)
{
    const Fedagg__V1__EvaluationSummary *summary = stored->summary;
    *read =
        (fa_conclusion){.version = summary->version, .is_best = summary->best, .lacks_goal = !*stored->goal};
    for (size_t i = 0; i < summary->n_metrics; i++) {
        if (strcmp(summary->metrics[i]->key, goal->metric) == 0) {
            read->has_score = true;
            read->score.value = summary->metrics[i]->value;
        }
    }
    read->has_verdict = strcmp(stored->goal, goal->metric) == 0 && (bool)stored->maximise == goal->maximise;
    if (read->has_verdict && stored->sites.len > 0 && stored->sites.len <= sizeof read->score.sites) {
        memcpy(read->score.sites, stored->sites.data, stored->sites.len);
        read->score.site_count = stored->sites.len / sizeof *read->score.sites;
    }
}

typedef struct {
    fa_evaluation_log *log;
    fa_evaluations *evaluations;
    uint64_t now;
} evaluation_loading;

static bool replay_report(const evaluation_loading *self, const Fedagg__V1__ClientRecord *report,
                          fa_error *err)
{
    fa_update_meta meta;
    fa_metric metrics[FA_MAX_METRICS];
    bool is_new;
    return fa_report_read(report, &meta, metrics, err) &&
           fa_evaluations_restore_report(self->evaluations, &meta, report->version, self->now, &is_new, err);
}

static bool is_kept(const evaluation_loading *self, uint64_t version)
{
    return access(fa_model_path(self->log->state, version).text, F_OK) == 0;
}

static bool replay_event(void *context, void **message, fa_error *err)
{
    const evaluation_loading *self = context;
    Fedagg__Store__Event *event = *message;
    if (event->event_case == FEDAGG__STORE__EVENT__EVENT_CONCLUSION && event->conclusion->summary) {
        fa_conclusion concluded;
        fa_conclusion_read(event->conclusion, &self->evaluations->rules.goal, &concluded);
        /* Under another --keep-best than before, the best of all may have been pruned. */
        fa_evaluations_adopt(self->evaluations, &concluded, is_kept(self, concluded.version), self->now);
        remember(self->log, event);
        *message = NULL;
    }
    return event->event_case != FEDAGG__STORE__EVENT__EVENT_REPORT || replay_report(self, event->report, err);
}

/* The log is silent on evaluations that had no report yet, but their versions were kept for them. */
static void reopen_unreported(const evaluation_loading *self, uint64_t newest)
{
    for (uint64_t version = self->evaluations->concluded;
         !LIST_EMPTY(&self->evaluations->evaluators) && version < newest; version++) {
        if (is_kept(self, version)) {
            fa_evaluations_follow(self->evaluations, version, false, self->now);
        }
    }
}

bool fa_evaluation_log_load(fa_evaluation_log *log, fa_evaluations *evaluations, uint64_t now, fa_error *err)
{
    fa_path path = fa_evaluations_path(log->state);
    evaluation_loading self = {log, evaluations, now};
    fa_records_reading reading = {.salt = log->state->salt,
                                  .type = &fedagg__store__event__descriptor,
                                  .visit_message = replay_event,
                                  .context = &self};
    if (!fa_records_read(&path, &reading, err)) {
        return err->code == FA_NOT_FOUND;
    }
    log->intact_bytes = reading.size;
    bool found;
    uint64_t newest;
    if (!fa_version_find_newest(log->state, &found, &newest, err)) {
        return false;
    }
    reopen_unreported(&self, newest);
    return true;
}

bool fa_evaluation_log_resume(fa_evaluation_log *log, fa_error *err)
{
    fa_path path = fa_evaluations_path(log->state);
    return fa_records_resume(&log->file, &path, log->state->salt, log->intact_bytes, err);
}

static bool append(fa_evaluation_log *log, const Fedagg__Store__Event *event, fa_error *err)
{
    return fa_records_add(&log->file, &event->base, false, err);
}

bool fa_evaluation_log_append_report(fa_evaluation_log *log, Fedagg__V1__ClientRecord *report, fa_error *err)
{
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_REPORT;
    event.report = report;
    return append(log, &event, err);
}

void fa_evaluation_log_conclude(fa_evaluation_log *log, Fedagg__Store__Event *event)
{
    remember(log, event);
    log->unappended = event;
    log->is_behind = true;
}

bool fa_evaluation_log_catch_up(fa_evaluation_log *log, fa_error *err)
{
    if (log->unappended && append(log, log->unappended, err)) {
        log->unappended = NULL;
    }
    return !log->unappended;
}

Fedagg__Store__Event *fa_evaluation_describe(const fa_evaluations *evaluations,
                                             const fa_evaluation *evaluation, fa_error *err)
{
    fa_metric_map metrics;
    Fedagg__V1__EvaluationSummary summary = FEDAGG__V1__EVALUATION_SUMMARY__INIT;
    summary.version = evaluation->version;
    summary.clients = evaluation->tally.accepted;
    summary.weight = evaluation->tally.weight;
    summary.n_metrics = evaluation->tally.metric_count;
    summary.metrics = fa_metric_map_of_means(&metrics, &summary.base, &evaluation->tally);
    const char *sole_metrics[FA_TALLY_METRICS];
    summary.sole_client = (char *)fa_tally_sole_client(&evaluation->tally);
    summary.n_sole_metrics = fa_tally_sole_metrics(&evaluation->tally, sole_metrics);
    summary.sole_metrics = (char **)sole_metrics;
    summary.timed_out = evaluation->awaited > 0;
    summary.best = fa_evaluations_is_best(evaluations, evaluation);
    Fedagg__Store__Conclusion conclusion = FEDAGG__STORE__CONCLUSION__INIT;
    conclusion.summary = &summary;
    conclusion.goal = (char *)evaluations->rules.goal.metric;
    conclusion.maximise = evaluations->rules.goal.maximise;
    fa_score score;
    if (summary.best && fa_score_read(&evaluation->tally, conclusion.goal, &score)) {
        conclusion.sites =
            (ProtobufCBinaryData){score.site_count * sizeof *score.sites, (uint8_t *)score.sites};
    }
    Fedagg__Store__Event event = FEDAGG__STORE__EVENT__INIT;
    event.event_case = FEDAGG__STORE__EVENT__EVENT_CONCLUSION;
    event.conclusion = &conclusion;
    return fa_message_copy(&event.base, err);
}
