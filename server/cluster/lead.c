/* The leader moves the round's key through its stages. It keeps nothing that a new leader would need. */
#include <inttypes.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

#define RETRY_INTERVAL (200 * FA_MILLISECOND)
/* Once a second replica has staged a version, the rest get this long. Quick rounds would otherwise leave a
 * replica that is behind no time ever to catch up. */
#define STRAGGLERS_GRACE FA_SECOND

/* ---- An open round */

static bool lead_open_round(fa_cluster *self, fa_error *err)
{
    fa_run_summary round = fa_run_summarize(self->run);
    fa_write write;
    fa_write_begin_round(self, &write);
    write.round.sealed =
        round.due || (round.accepted > 0 && self->view.controls->closed_round == round.version + 1);
    return !write.round.sealed || fa_write_commit(self, &write, err);
}

/* ---- Replicas that are away or do not answer */

static const fa_replica_share *find_overdue(const fa_cluster *self)
{
    for (const fa_replica_share *share = self->shares; share < self->shares + self->share_count; share++) {
        if (share->missing_since > 0 && fa_now() - share->missing_since >= self->options->away_limit) {
            return share;
        }
    }
    return NULL;
}

/* A leader that can reach no other member is more likely to be the one that is cut off. */
static bool go_on_without(fa_cluster *self, const fa_replica_share *share, fa_error *err)
{
    if (!fa_view_replica(&self->view, share->id.text)) {
        return fa_cluster_discard(self, share, "away", err);
    }
    return fa_membership_reaches_another(self) ? fa_cluster_discard(self, share, FA_UNREACHABLE, err)
                                               : fa_membership_resign(self, "no other replica answers", err);
}

/* ---- A sealed round */

static bool is_long_since_change(const fa_cluster *self, uint64_t duration)
{
    return fa_now() - self->round_changed_at >= duration;
}

/* The limit for a replica that is back counts from its first failure after that. */
static bool are_all_here(fa_cluster *self)
{
    for (const fa_replica_share *share = self->shares; share < self->shares + self->share_count; share++) {
        if (share->updates > 0 && !fa_view_replica(&self->view, share->id.text)) {
            return fa_fail(&self->obstacle, FA_UNAVAILABLE,
                           "%s is away with %" PRIu64 " of the round's updates", share->address,
                           share->updates);
        }
    }
    return true;
}

static bool give_up_rollback(fa_cluster *self, fa_error *err)
{
    fa_log(FA_LOG_WARNING, "giving up the rollback: %s", self->obstacle.message);
    fa_controls controls = *self->view.controls;
    controls.n_rollbacks -= controls.n_rollbacks > 0;
    fa_write write;
    fa_write_begin_round(self, &write);
    write.round.rollback = NULL;
    write.round.rollback_changes++;
    write.round.sealed = false;
    fa_write_put(&write, FA_KEY_CONTROLS, &controls.base);
    return fa_write_commit(self, &write, err);
}

static bool try_proposal(fa_cluster *self, fa_error *err)
{
    bool is_rollback = self->view.round->rollback != NULL;
    if (is_rollback && self->obstacle.code == FA_NOT_FOUND &&
        is_long_since_change(self, self->options->away_limit)) {
        return give_up_rollback(self, err);
    }
    if ((!is_rollback && !are_all_here(self)) || fa_now() < self->retry_at) {
        return true;
    }
    self->has_acted = true;
    if (fa_cluster_propose_version(self, &self->obstacle)) {
        return true;
    }
    self->retry_at = fa_now() + RETRY_INTERVAL;
    fa_log_limited(FA_LOG_WARNING, "cannot close the round yet: %s", self->obstacle.message);
    bool is_own_fault = self->obstacle.code == FA_STORAGE_FAILED || self->obstacle.code == FA_NO_MEMORY;
    if (self->view.replica_count > 1 && is_long_since_change(self, self->options->lease) &&
        (is_own_fault || !fa_membership_reaches_another(self))) {
        return fa_membership_resign(self, self->obstacle.message, err);
    }
    return true;
}

/* ---- A proposed version */

static bool publish(fa_cluster *self, fa_error *err)
{
    const fa_view *view = &self->view;
    Fedagg__Cluster__Version *version = view->round->offer;
    fa_write write;
    fa_write_begin_round(self, &write);
    fedagg__cluster__round__init(&write.round);
    write.round.newest = version;
    write.round.rules = view->round->rules;
    write.round.orders = view->round->orders;

    for (size_t i = 0, found = 0; found < 2; i++) {
        const fa_replica *replica = &view->replicas[i];
        if (replica->staged_at > 0) {
            fa_write_require(&write, fa_key_in(FA_KEY_HOLDS, replica->id.text).text, replica->staged_at);
            found++;
        }
    }
    fa_write_put(&write, fa_key_numbered(FA_KEY_VERSIONS, version->number).text, &version->base);
    fa_write_add(&write, (fa_etcd_change){FA_ETCD_DELETE_ALL, FA_KEY_CLAIMS});
    fa_write_add(&write, (fa_etcd_change){FA_ETCD_DELETE_ALL, FA_KEY_COHORT});
    return fa_write_commit(self, &write, err);
}

static bool await_second_copy(fa_cluster *self, fa_error *err)
{
    const fa_view *view = &self->view;
    uint64_t lease = self->options->lease;
    if (fa_view_replica(view, self->replica_id.id.text)->staged_at == 0) {
        if (fa_view_staged_count(view) > 0 && !is_long_since_change(self, lease)) {
            return true;
        }
        fa_write write; /* the files cannot be had, so they are made again */
        fa_write_begin_round(self, &write);
        write.round.offer = NULL;
        return fa_write_commit(self, &write, err);
    }
    if (!is_long_since_change(self, lease) && view->replica_count > 1) {
        return true;
    }
    fa_fail(&self->obstacle, FA_UNAVAILABLE,
            "version %" PRIu64 " is published only once a second replica holds it",
            view->round->offer->number);
    if (view->replica_count == 1 || fa_now() < self->retry_at) {
        return true;
    }
    self->retry_at = fa_now() + lease;
    return (!is_long_since_change(self, lease + self->options->away_limit) &&
            fa_membership_reaches_another(self)) ||
           fa_membership_resign(self, "no other replica fetches its version", err);
}

static bool lead_proposal(fa_cluster *self, fa_error *err)
{
    size_t copies = fa_view_staged_count(&self->view);
    if (copies < 2) {
        return await_second_copy(self, err);
    }
    self->second_copy_at = self->second_copy_at > 0 ? self->second_copy_at : fa_now();
    return (copies < self->view.replica_count && fa_now() - self->second_copy_at < STRAGGLERS_GRACE) ||
           publish(self, err);
}

bool fa_lead(fa_cluster *self, fa_error *err)
{
    if (fa_membership_should_yield(self)) {
        return fa_membership_resign(self, "it is draining", err);
    }
    const Fedagg__Cluster__Round *round = self->view.round;
    const fa_replica_share *overdue = round->offer || round->rollback ? NULL : find_overdue(self);
    if (overdue && (!fa_view_replica(&self->view, overdue->id.text) || self->obstacle.code != FA_OK)) {
        return go_on_without(self, overdue, err);
    }
    if (!round->sealed) {
        return lead_open_round(self, err);
    }
    if (!self->export.sum) {
        return true; /* its own updates are still being folded */
    }
    return round->offer ? lead_proposal(self, err) : try_proposal(self, err);
}
