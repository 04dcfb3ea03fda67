/* Evaluations for a topology that commits reports and conclusions itself, and then tells the run of them. */
#include <stdio.h>

#include "core/clock.h"
#include "server/run/internal.h"

bool fa_run_take_evaluator(fa_run *run, char name[FA_MAX_CLIENT_NAME + 1], uint64_t *from)
{
    pthread_mutex_lock(&run->lock);
    const char *taken = fa_evaluations_take_unannounced(&run->evaluations, from);
    snprintf(name, FA_MAX_CLIENT_NAME + 1, "%s", taken ? taken : "");
    pthread_mutex_unlock(&run->lock);
    return taken != NULL;
}

bool fa_run_count_report(fa_run *run, const char *client, uint64_t version, Fedagg__V1__ClientRecord *report,
                         fa_error *err)
{
    fa_evaluations *evaluations = &run->evaluations;
    fa_update_meta meta;
    fa_metric metrics[FA_MAX_METRICS];
    if (report && !fa_report_read(report, &meta, metrics, err)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    fa_evaluations_learn(evaluations, client, version, fa_now());
    bool is_new = false;
    bool ok =
        !report || fa_evaluations_restore_report(evaluations, &meta, report->version, fa_now(), &is_new, err);
    pthread_mutex_unlock(&run->lock);
    return ok && (!is_new || fa_evaluation_log_append_report(&run->evaluation_log, report, err));
}

bool fa_run_adopt_conclusion(fa_run *run, Fedagg__Store__Event *conclusion, fa_error *err)
{
    const fa_goal *goal = &run->evaluations.rules.goal;
    fa_conclusion concluded;
    fa_conclusion_read(conclusion->conclusion, goal, &concluded);
    pthread_mutex_lock(&run->lock);
    fa_run_log_evaluated(conclusion->conclusion->summary, goal);
    fa_evaluations_adopt(&run->evaluations, &concluded, true, fa_now());
    fa_evaluation_log_conclude(&run->evaluation_log, conclusion);
    pthread_mutex_unlock(&run->lock);
    fa_worker_wake(&run->evaluation_worker.worker);
    return fa_evaluation_log_catch_up(&run->evaluation_log, err);
}

uint64_t fa_run_conclusion_count(const fa_run *run)
{
    return run->evaluation_log.conclusions;
}
