/* Group commit: while one sync is under way the next group gathers, so a sync's cost is shared by all who
 * waited. */
#include "core/checked.h"
#include "server/plan.h"
#include "server/run/parts.h"

void fa_committer_submit(fa_committer *committer, fa_update *update)
{
    fa_monitor_enter(&committer->monitor);
    STAILQ_INSERT_TAIL(&committer->offered, update, link);
    fa_monitor_leave_changed(&committer->monitor);
}

void fa_run_want_disk(fa_run *run)
{
    fa_monitor_enter(&run->committer.monitor);
    run->committer.disk_wanted = true;
    fa_monitor_leave_changed(&run->committer.monitor);
    fa_run_want_memory(run);
}

void fa_committer_stop(fa_committer *committer)
{
    fa_monitor_enter(&committer->monitor);
    committer->stopping = true;
    fa_monitor_leave_changed(&committer->monitor);
    fa_thread_join(&committer->thread);
}

/* Returns false once it is time to stop. */
static bool take_work(fa_committer *committer, fa_update_queue *group, bool *disk_wanted)
{
    fa_monitor_enter(&committer->monitor);
    while (STAILQ_EMPTY(&committer->offered) && !committer->disk_wanted && !committer->stopping) {
        fa_monitor_wait(&committer->monitor);
    }
    STAILQ_CONCAT(group, &committer->offered);
    *disk_wanted = committer->disk_wanted;
    committer->disk_wanted = false;
    bool going_on = !committer->stopping || !STAILQ_EMPTY(group);
    fa_monitor_leave(&committer->monitor);
    return going_on;
}

static void commit(fa_run *run, fa_update_queue *group)
{
    fa_error err;
    bool stored = fa_journal_append(&run->journal, group, &err);
    if (!stored) {
        fa_fail(&err, FA_STORAGE_FAILED, "the server could not store the update: %s", err.message);
    }
    fa_coordinator_settle(run, group, stored ? NULL : &err);
}

static void consider_checkpoint(fa_run *run, bool disk_wanted)
{
    uint64_t threshold =
        fa_min(fa_plan_journal_limit(run->schema), fa_budget_limit(run->host->budget).disk / 2);
    fa_mark mark;
    if (run->staging.durable && !fa_folder_has_mark(&run->folder) &&
        fa_journal_cut(&run->journal, threshold, disk_wanted, &mark)) {
        fa_folder_mark(&run->folder, &mark);
    }
}

void *fa_committer_main(void *context)
{
    fa_run *run = context;
    fa_update_queue group = STAILQ_HEAD_INITIALIZER(group);
    for (bool disk_wanted; take_work(&run->committer, &group, &disk_wanted);) {
        if (!STAILQ_EMPTY(&group)) {
            commit(run, &group);
        }
        consider_checkpoint(run, disk_wanted);
    }
    return NULL;
}
