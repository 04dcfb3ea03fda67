/* Every replica, the leader too, follows the round's key through its stages:
 *
 *     open -> sealed: export the partial sum -> proposed: stage the files -> published: install them
 *       ^__________________ a discard _____________________|                                       */
#include "core/clock.h"
#include "server/cluster/internal.h"

#define RETRY_INTERVAL (200 * FA_MILLISECOND)

static bool install(fa_cluster *self, fa_error *err)
{
    fa_peer_export_withdraw(&self->export);
    fa_state proposed = fa_offer_state(&self->slot->state);
    fa_staged_version staged = {&proposed, self->view.round->newest->number,
                                self->view.round->newest->record};
    self->is_stale = !fa_shared_follow(self, err) || !fa_publisher_install(self->run, &staged, err);
    if (self->is_stale) {
        return false;
    }
    self->version = self->view.round->newest->number;
    fa_run_hand_back(self->run);
    self->staged = (fa_digest){0};
    self->share_count = self->reopenings = self->generation = 0;
    self->counted_to = 0;
    return true;
}

/* Its own partial sum cannot be taken apart, so if that is what has been discarded, it starts afresh. */
static bool reopen(fa_cluster *self, fa_error *err)
{
    const char *id = self->replica_id.id.text;
    if (fa_view_generation(&self->view, id) != self->generation) {
        fa_log(FA_LOG_WARNING, "the round has gone on without this replica's updates");
        fa_membership_note_discard(self);
        self->is_stale = self->has_acted = true;
        return true;
    }
    bool was_closing = fa_run_summarize(self->run).closing;
    fa_peer_export_withdraw(&self->export);
    self->staged = (fa_digest){0};
    self->is_stale =
        (was_closing && !fa_publisher_restore_values(self->run, err)) || !fa_claims_recount(self, err);
    if (was_closing) {
        fa_run_hand_back(self->run);
    }
    return !self->is_stale;
}

static void export_sum(fa_cluster *self)
{
    fa_round_sums own = fa_run_sums(self->run);
    fa_sum_label label = {self->version + 1, self->reopenings, fa_claims_of(self, self->replica_id.id.text),
                          own.clipped};
    label.replica = fa_digest_of(self->replica_id.id.text, sizeof self->replica_id.id.text - 1);
    fa_peer_export_sum(&self->export, own.sums, &label);
}

static bool fetch(fa_cluster *self, const Fedagg__Cluster__Version *proposed, fa_error *err)
{
    uint64_t size;
    self->staged = (fa_digest){0};
    if (!fa_files_write_ledger(self, &size, err) || !fa_files_fetch_ledger(self, proposed, err) ||
        !fa_files_fetch_model(self, proposed, err)) {
        return false;
    }
    self->staged = fa_version_identity(proposed);
    return true;
}

/* A failure to fetch the files does not end the step, since the leader may have to withdraw the version. */
static bool stage(fa_cluster *self, const Fedagg__Cluster__Version *proposed, fa_error *err)
{
    if (!fa_digest_equal(self->staged, fa_version_identity(proposed))) {
        if (fa_now() >= self->retry_at && !fetch(self, proposed, &self->obstacle)) {
            fa_log_limited(FA_LOG_WARNING, "%s", self->obstacle.message);
            self->retry_at = fa_now() + RETRY_INTERVAL;
        }
        self->has_acted |= fa_digest_equal(self->staged, fa_version_identity(proposed));
        return true;
    }
    fa_etcd_change put = {FA_ETCD_PUT, self->staged_key.text, NULL, self->lease};
    return fa_view_replica(&self->view, self->replica_id.id.text)->staged_at > 0 ||
           fa_write_one(self, FA_KEY_ROUND, self->view.round_revision, put, NULL, err);
}

static bool follow_seal(fa_cluster *self, fa_error *err)
{
    if (!fa_run_summarize(self->run).closing) {
        fa_run_close_round(self->run, self->view.round->rollback != NULL);
    }
    if (!fa_run_is_handed_over(self->run)) {
        return true;
    }
    if (!self->export.sum) {
        export_sum(self);
    }
    return !self->view.round->offer || stage(self, self->view.round->offer, err);
}

static void note_absences(fa_cluster *self)
{
    for (fa_replica_share *share = self->shares; share < self->shares + self->share_count; share++) {
        if (share->updates > 0 && !fa_view_replica(&self->view, share->id.text)) {
            share->missing_since = share->missing_since > 0 ? share->missing_since : fa_now();
        } else if (share->updates == 0 || !self->view.round->sealed) {
            share->missing_since = 0;
        }
    }
}

bool fa_follow(fa_cluster *self, fa_error *err)
{
    const fa_view *view = &self->view;
    if (view->round->newest->number > self->version && !install(self, err)) {
        return false;
    }
    if (fa_view_reopenings(view) != self->reopenings) {
        if (fa_run_summarize(self->run).closing && !fa_run_is_handed_over(self->run)) {
            return true; /* the fold worker will wake this thread */
        }
        if (!reopen(self, err) || self->is_stale) {
            return self->has_acted;
        }
    }
    if (self->followed_revision != view->round_revision) {
        if (!fa_shared_follow(self, err) || !fa_cluster_copy_audit(self, err)) {
            return false;
        }
        self->followed_revision = view->round_revision;
        self->round_changed_at = fa_now();
        self->second_copy_at = self->retry_at = 0;
        self->obstacle = (fa_error){0};
    }
    if (!fa_claims_count(self, view->revision + 1, err) || !fa_cluster_follow_evaluations(self, err)) {
        return false;
    }
    note_absences(self);
    return !view->round->sealed || follow_seal(self, err);
}
