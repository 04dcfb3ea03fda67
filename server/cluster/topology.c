/* The topology of a replica's run. Event loops queue updates, commands, reports and releases here, and the
 * cluster worker commits them to etcd. When a round has closed, the fold worker hands it to the cluster
 * worker too.
 */
#include "core/clock.h"
#include "server/cluster/internal.h"

static bool admit(fa_run *run, fa_error *why_not)
{
    fa_cluster *self = fa_run_topology_context(run);
    return (!self->is_troubled || fa_cluster_is_untroubled(self, why_not)) &&
           (!self->is_draining || fa_fail(why_not, FA_UNAVAILABLE, FA_DRAINING));
}

/* A replica in trouble can learn nothing more, so nobody should wait for that. */
static bool is_current(const fa_run *run, uint64_t since)
{
    const fa_cluster *self = fa_run_topology_context(run);
    return self->is_troubled || self->current_as_of >= since;
}

static void make_current(fa_run *run)
{
    fa_cluster *self = fa_run_topology_context(run);
    uint64_t now = fa_now();
    for (uint64_t wanted = self->wanted_as_of;
         wanted < now && !atomic_compare_exchange_weak(&self->wanted_as_of, &wanted, now);) {
    }
    fa_worker_wake(&self->worker);
}

static void commit_update(fa_run *run, fa_staged_update *update)
{
    fa_cluster *self = fa_run_topology_context(run);
    fa_queue_push(&self->submitted, update);
}

/* The worker empties these queues when trouble begins, so nothing may be added until it ends. */
static bool push_unless_troubled(fa_cluster *self, fa_queue *queue, void *item, fa_error *why_not)
{
    fa_monitor_enter(&self->worker.monitor);
    *why_not = self->trouble;
    if (why_not->code == FA_OK) {
        fa_queue_push_locked(queue, item);
        self->worker.woken = true;
    }
    fa_monitor_leave_changed(&self->worker.monitor);
    return why_not->code == FA_OK;
}

static void commit_command(fa_run *run, fa_admin_command *command)
{
    fa_cluster *self = fa_run_topology_context(run);
    fa_error why_not;
    if (!push_unless_troubled(self, &self->commands, command, &why_not)) {
        fa_admin_answer(command, &why_not);
    }
}

static void commit_report(fa_run *run, fa_report *report)
{
    fa_cluster *self = fa_run_topology_context(run);
    fa_error why_not;
    if (!push_unless_troubled(self, &self->reports, report, &why_not)) {
        fa_job_answer(report->job, &why_not);
    }
}

static void commit_release(fa_run *run, fa_release_command *command)
{
    fa_cluster *self = fa_run_topology_context(run);
    fa_error why_not;
    if (!push_unless_troubled(self, &self->releases, command, &why_not)) {
        fa_job_answer(command->job, &why_not);
    }
}

static bool take_round(fa_run *run, fa_error *err)
{
    (void)err;
    fa_cluster *self = fa_run_topology_context(run);
    fa_run_hand_over(run, &self->worker);
    return true;
}

const fa_topology fa_cluster_topology = {.sends_sums = true,
                                         .closes_rounds = true,
                                         .has_provisional_receipts = true,
                                         .checks_journal = true,
                                         .may_lack_old_receipts = true,
                                         .copies_cohort = true,
                                         .admit = admit,
                                         .is_current = is_current,
                                         .make_current = make_current,
                                         .request_place = fa_cluster_request_place,
                                         .commit_update = commit_update,
                                         .commit_command = commit_command,
                                         .commit_report = commit_report,
                                         .commit_release = commit_release,
                                         .take_round = take_round};
