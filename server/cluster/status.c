/* What other threads can learn of the cluster. The cluster worker describes it after each step. */
#include <stdlib.h>
#include <string.h>

#include "rpc/message.h"
#include "server/cluster/internal.h"

static int by_address(const void *left, const void *right)
{
    return strcmp((*(Fedagg__V1__Replica *const *)left)->address,
                  (*(Fedagg__V1__Replica *const *)right)->address);
}

static Fedagg__V1__Replica describe_member(const fa_cluster *self, const fa_replica *replica)
{
    Fedagg__V1__Replica row = FEDAGG__V1__REPLICA__INIT;
    row.address = replica->member->address;
    row.leader = self->view.leader_revision > 0 && replica->lease == self->view.leader_lease;
    row.answering = fa_membership_is_self(self, replica->id.text);
    row.draining = replica->member->draining;
    row.updates = fa_claims_of(self, replica->id.text);
    return row;
}

static Fedagg__V1__Cluster *describe(fa_cluster *self)
{
    Fedagg__V1__Replica rows[FA_MAX_REPLICAS];
    Fedagg__V1__Replica *listed[FA_MAX_REPLICAS];
    size_t count = 0;
    for (; count < self->view.replica_count; count++) {
        rows[count] = describe_member(self, &self->view.replicas[count]);
    }
    for (fa_replica_share *share = self->shares;
         share < self->shares + self->share_count && count < FA_MAX_REPLICAS; share++) {
        if (share->updates > 0 && !fa_view_replica(&self->view, share->id.text)) {
            Fedagg__V1__Replica *row = &rows[count++];
            fedagg__v1__replica__init(row);
            row->address = share->address;
            row->away = true;
            row->updates = share->updates;
        }
    }
    for (size_t i = 0; i < count; i++) {
        listed[i] = &rows[i];
    }
    qsort(listed, count, sizeof(Fedagg__V1__Replica *), by_address);
    Fedagg__V1__Cluster cluster = FEDAGG__V1__CLUSTER__INIT;
    cluster.replicas = listed;
    cluster.n_replicas = count;
    cluster.trouble = self->trouble.code != FA_OK ? self->trouble.message : self->obstacle.message;
    fa_error ignored;
    return fa_message_copy(&cluster.base, &ignored);
}

void fa_status_refresh(fa_cluster *self)
{
    bool has_straggler = false;
    for (size_t i = 0; i < self->view.replica_count; i++) {
        has_straggler |= !self->view.replicas[i].member->finished;
    }
    self->has_straggler = has_straggler;
    Fedagg__V1__Cluster *status = describe(self);
    fa_monitor_enter(&self->worker.monitor);
    Fedagg__V1__Cluster *old = self->status;
    self->status = status;
    fa_monitor_leave(&self->worker.monitor);
    self->is_ready = !self->is_draining && (!self->is_troubled || (self->run && !self->is_behind));
    fedagg__v1__cluster__free_unpacked(old, NULL);
}

bool fa_cluster_is_needed(void *context, uint64_t finished_for)
{
    const fa_cluster *cluster = context;
    return cluster->has_straggler && finished_for < cluster->options->away_limit;
}

void fa_cluster_extend_status(void *context, Fedagg__V1__Status *status, fa_status_user *use,
                              void *use_context)
{
    fa_cluster *cluster = context;
    fa_error ignored;
    fa_monitor_enter(&cluster->worker.monitor);
    status->cluster = cluster->status ? fa_message_copy(&cluster->status->base, &ignored) : NULL;
    fa_monitor_leave(&cluster->worker.monitor);
    use(use_context, status);
    fedagg__v1__cluster__free_unpacked(status->cluster, NULL);
}

bool fa_cluster_is_untroubled(void *context, fa_error *why_not)
{
    fa_cluster *cluster = context;
    fa_monitor_enter(&cluster->worker.monitor);
    bool ok = cluster->trouble.code == FA_OK;
    if (!ok) {
        *why_not = cluster->trouble;
    }
    fa_monitor_leave(&cluster->worker.monitor);
    return ok;
}

bool fa_cluster_is_ready(void *context, fa_error *why_not)
{
    fa_cluster *cluster = context;
    return cluster->is_ready || (cluster->is_draining ? fa_fail(why_not, FA_UNAVAILABLE, FA_DRAINING)
                                                      : fa_cluster_is_untroubled(cluster, why_not));
}
