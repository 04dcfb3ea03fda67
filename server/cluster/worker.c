/* The cluster worker: it takes one step after another, each from whatever etcd has at that time. */
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/cluster/internal.h"

#define TICK (100 * FA_MILLISECOND)

bool fa_cluster_worker_give_up(fa_cluster *self, const fa_error *why)
{
    fa_host_fail(self->host, why);
    return false;
}

void fa_cluster_worker_set_trouble(fa_cluster *self, const fa_error *why)
{
    if (!why && !self->is_troubled) {
        return;
    }
    fa_monitor_enter(&self->worker.monitor);
    self->trouble = why ? *why : (fa_error){0};
    fa_monitor_leave(&self->worker.monitor);
    self->current_as_of = 0;
    if (!atomic_exchange(&self->is_troubled, why != NULL)) {
        fa_slot_announce(self->slot);
    }
}

static bool refresh_view(fa_cluster *self, fa_error *err)
{
    if (fa_mirror_update(self->mirror, err) && fa_view_refresh(&self->view, self->mirror, err)) {
        return true;
    }
    return (err->code == FA_CORRUPT || err->code == FA_UNSUPPORTED) && fa_cluster_worker_give_up(self, err);
}

static bool note_revision(void *latest, const fa_etcd_item *item, fa_error *err)
{
    (void)err;
    *(int64_t *)latest = item->modified > *(int64_t *)latest ? item->modified : *(int64_t *)latest;
    return true;
}

/* If a call is waiting in fa_run_is_current, this asks etcd what is new. `as_of` gets when it asked, or 0. */
static bool catch_up_mirror(fa_cluster *self, uint64_t *as_of, fa_error *err)
{
    *as_of = self->run && !self->is_stale && !fa_run_is_current(self->run, self->wanted_as_of) ? fa_now() : 0;
    int64_t latest = 0;
    return *as_of == 0 || (fa_etcd_list(self->etcd, FA_KEY_ROUND, note_revision, &latest, err) &&
                           fa_mirror_await(self->mirror, latest, err));
}

static bool can_follow(const fa_cluster *self)
{
    const Fedagg__Cluster__Version *newest = self->view.round->newest;
    return self->run && !self->is_stale && !fa_shared_needs_reload(self) &&
           (newest->number == self->version || fa_digest_equal(self->staged, fa_version_identity(newest)));
}

static bool catch_up(fa_cluster *self, fa_error *err)
{
    fa_loading_quiesce(self, &(fa_error){FA_UNAVAILABLE, "this replica is catching up with the cluster"});
    self->is_behind = true;
    fa_status_refresh(self);
    return fa_membership_is_leader(self) ? fa_membership_resign(self, "it has to catch up first", err)
                                         : fa_join_catch_up(self, err);
}

static bool lead_or_campaign(fa_cluster *self, fa_error *err)
{
    return fa_membership_is_leader(self) ? fa_lead(self, err) : fa_membership_campaign(self, err);
}

static bool conclude_evaluations(fa_cluster *self, fa_error *err)
{
    return !fa_membership_is_leader(self) || fa_cluster_conclude_evaluations(self, err);
}

/* Each of these may end the step. They take turns, so that a stream of one kind delays no other. */
static bool act(fa_cluster *self, fa_error *err)
{
    static bool (*const tasks[])(fa_cluster *, fa_error *) = {
        fa_shared_propose,  fa_cluster_apply_command,   conclude_evaluations,
        lead_or_campaign,   fa_reports_commit,          fa_commit_submitted,
        fa_releases_commit, fa_place_requests_exchange, fa_decider_step};
    for (size_t i = 0; i < FA_COUNT(tasks) && !self->has_acted; i++) {
        if (!tasks[self->next_task++ % FA_COUNT(tasks)](self, err)) {
            return false;
        }
    }
    if (!self->has_acted) {
        fa_files_backfill(self);
    }
    return true;
}

static bool serve(fa_cluster *self, uint64_t as_of, fa_error *err)
{
    if (!fa_follow(self, err)) {
        return false;
    }
    if (self->is_stale || self->followed_revision != self->view.round_revision) {
        fa_commit_return_submitted(self);
        return true;
    }
    self->has_tried_stale = false;
    self->is_behind = fa_membership_is_cut_off(self);
    if (self->is_behind) {
        fa_loading_quiesce(self,
                           &(fa_error){FA_UNAVAILABLE, "the cluster's leader cannot reach this replica"});
        return true;
    }
    fa_cluster_worker_set_trouble(self, NULL);
    if (as_of > 0) {
        self->current_as_of = as_of;
        fa_signal_raise(&self->slot->settled);
    }
    return act(self, err);
}

static bool step(fa_cluster *self, fa_error *err)
{
    uint64_t as_of;
    if (!catch_up_mirror(self, &as_of, err) || !refresh_view(self, err) || !fa_membership_keep(self, err)) {
        return false;
    }
    if (self->has_acted) {
        return true;
    }
    if (!self->view.round) {
        self->is_behind = false;
        return fa_join_create_run(self, err);
    }
    fa_model_requests_refuse(&self->first_models,
                             &(fa_error){FA_BUSY, "the cluster has just got its model; try again"});
    return fa_shared_refresh(self, err) && (can_follow(self) ? serve(self, as_of, err) : catch_up(self, err));
}

static void handle_failure(fa_cluster *self, const fa_error *why, fa_error *last_logged)
{
    fa_error trouble;
    fa_fail(&trouble, FA_UNAVAILABLE, "this replica is out of touch with its cluster: %s", why->message);
    if (strcmp(last_logged->message, trouble.message) != 0) {
        fa_log_limited(FA_LOG_WARNING, "%s", trouble.message);
        *last_logged = trouble;
    }
    fa_loading_quiesce(self, &trouble);
    fa_model_requests_refuse(&self->first_models, &trouble);
    if (!self->run) {
        fa_loading_load_stale(self);
    }
}

/* Giving up the lease lets the others go on at once. This replica's claims stay, for when it is back. */
static void leave(fa_cluster *self)
{
    const fa_error why = {FA_UNAVAILABLE, "the server is stopping"};
    fa_loading_quiesce(self, &why);
    fa_model_requests_refuse(&self->first_models, &why);
    fa_peer_export_withdraw(&self->export);
    fa_cluster_free_merged_sums(self);
    fa_decider_drop(self);
    fa_error ignored;
    if (self->lease != 0) {
        fa_etcd_revoke(self->etcd, self->lease, &ignored);
    }
    fa_monitor_set(&self->worker.monitor, &self->has_stopped);
}

void *fa_cluster_worker_main(void *context)
{
    fa_cluster *self = context;
    fa_error logged = {0};
    uint64_t rest_at = 0;
    while (!self->stopping && !self->host->failed) {
        fa_error err;
        self->has_acted = false;
        bool ok = step(self, &err);
        if (!ok && !self->stopping && !self->host->failed) {
            handle_failure(self, &err, &logged);
        } else if (logged.code != FA_OK && self->trouble.code == FA_OK) {
            fa_log(FA_LOG_INFO, "this replica is in touch with its cluster again");
            logged = (fa_error){0};
        }
        fa_status_refresh(self);
        if (ok && !self->options->compaction.is_off && fa_membership_is_leader(self)) {
            fa_compactor_tend(&self->compactor, self->etcd, self->view.revision);
        }
        if (self->has_acted) {
            rest_at = fa_now() + FA_REST_AFTER;
        } else if (fa_now() >= rest_at) {
            fa_cluster_free_merged_sums(self);
        }
        if (!ok) {
            nanosleep(&(struct timespec){.tv_nsec = TICK}, NULL);
        } else if (!self->has_acted) {
            fa_worker_wait(&self->worker, fa_now() + TICK);
        }
    }
    leave(self);
    return NULL;
}
