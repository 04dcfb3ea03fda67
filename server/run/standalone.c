/* The standalone topology. The commit worker stores updates, the evaluation worker stores reports, the
 * cohort worker stores places and releases, and the fold worker carries out admins' commands and publishes
 * each round. */
#include "core/clock.h"
#include "server/run/internal.h"

static bool start(fa_run *run, fa_error *err)
{
    return fa_cohort_worker_start(run, err) &&
           fa_worker_start(&run->evaluation_worker.worker, "fedagg-evaluate", fa_evaluation_worker_step, run,
                           err) &&
           fa_worker_start(&run->commit_worker.worker, "fedagg-commit", fa_commit_worker_step, run, err);
}

static uint64_t request_place(fa_run *run, fa_cohort *cohort, const fa_place_request *request, fa_error *err)
{
    (void)run;
    return fa_cohort_decide(cohort, request, fa_now(), err);
}

static void commit_update(fa_run *run, fa_staged_update *update)
{
    fa_queue_push(&run->commit_worker.submitted, update);
}

static void commit_command(fa_run *run, fa_admin_command *command)
{
    fa_queue_push(&run->fold_worker.commands, command);
}

static void commit_report(fa_run *run, fa_report *report)
{
    fa_queue_push(&run->evaluation_worker.reports, report);
}

static void commit_release(fa_run *run, fa_release_command *command)
{
    fa_queue_push(&run->cohort_worker.commands, command);
}

static bool take_round(fa_run *run, fa_error *err)
{
    return fa_publish(run, fa_run_own_source(run), err);
}

const fa_topology fa_standalone = {.start = start,
                                   .request_place = request_place,
                                   .commit_update = commit_update,
                                   .commit_command = commit_command,
                                   .commit_report = commit_report,
                                   .commit_release = commit_release,
                                   .take_round = take_round};
