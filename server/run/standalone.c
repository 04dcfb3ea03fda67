/* The standalone topology. The commit worker stores updates, the evaluation worker stores reports, and the
 * fold worker carries out admins' commands and publishes each round. */
#include "server/run/internal.h"

static bool start(fa_run *run, fa_error *err)
{
    return fa_worker_start(&run->evaluation_worker.worker, "fedagg-evaluate", fa_evaluation_worker_step, run,
                           err) &&
           fa_worker_start(&run->commit_worker.worker, "fedagg-commit", fa_commit_worker_step, run, err);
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

static bool take_round(fa_run *run, fa_error *err)
{
    return fa_publish(run, fa_run_own_source(run), err);
}

const fa_topology fa_standalone = {.start = start,
                                   .commit_update = commit_update,
                                   .commit_command = commit_command,
                                   .commit_report = commit_report,
                                   .take_round = take_round};
