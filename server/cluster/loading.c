/* A replica handles every rare event by making its state directory agree with etcd, and loading its run again
 * as after a crash. To clients, that looks like a very short restart. */
#include <string.h>

#include "core/clock.h"
#include "core/files/hf/files.h"
#include "server/cluster/internal.h"
#include "server/run/journal/replay.h"

/* ---- Unloading */

void fa_loading_quiesce(fa_cluster *self, const fa_error *why)
{
    fa_cluster_worker_set_trouble(self, why);
    fa_cluster_refuse_commands(self, why);
    fa_releases_refuse(self, why);
    fa_reports_refuse(self, why);
    while (self->run) {
        fa_commit_return_submitted(self);
        if (fa_run_summarize(self->run).pending == 0) {
            break;
        }
        nanosleep(&(struct timespec){.tv_nsec = FA_MILLISECOND}, NULL);
    }
}

bool fa_loading_unload(fa_cluster *self, fa_error *err)
{
    if (!self->run && self->slot->phase != FA_SLOT_OPEN) {
        return true;
    }
    const fa_error why = {FA_UNAVAILABLE, "this replica is catching up with the cluster"};
    fa_loading_quiesce(self, &why);
    fa_peer_export_withdraw(&self->export);
    fa_cluster_free_merged_sums(self);
    fa_decider_drop(self);
    self->run = NULL;
    /* A client's model that waits for this thread would never release the slot. */
    fa_queue_set_closed(&self->first_models, true);
    fa_model_requests_refuse(&self->first_models, &why);
    fa_slot_unload(self->slot);
    fa_queue_set_closed(&self->first_models, false);
    return !self->stopping || fa_fail(err, FA_CANCELLED, "the server is stopping");
}

/* ---- Loading */

static bool check_options(fa_cluster *self, fa_error *err)
{
    const char *path = self->slot->config->model;
    fa_model *model = path && !self->has_checked_options ? fa_model_load_with_files(path, err) : NULL;
    bool begun;
    self->has_checked_options =
        self->has_checked_options || ((model || !path) && fa_run_prepare(self->slot, model, &begun, err));
    fa_model_free(model);
    return self->has_checked_options;
}

typedef struct {
    const fa_cluster *cluster;
    fa_run *run; /* or NULL, only to count */
    uint64_t claims, stored;
} own_claims;

static bool count_own(void *context, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *entry,
                      fa_error *err)
{
    (void)err;
    own_claims *own = context;
    if (fa_membership_is_self(own->cluster, claim->replica)) {
        own->claims++;
        own->stored += own->run && fa_run_has_update(own->run, &entry->meta);
    }
    return true;
}

static fa_run *load_as_claimed(fa_cluster *self, const fa_run_options *options, own_claims *own,
                               fa_error *err)
{
    const Fedagg__Cluster__Version *newest = self->view.round->newest;
    bool ok = fa_claims_visit(self, count_own, own, err) &&
              fa_journal_trim(&self->slot->state, newest->number + 1, own->claims, err);
    fa_run *run = ok ? fa_run_load_with(self->slot, options, err) : NULL;
    *own = (own_claims){self, run};
    fa_version *loaded = run ? fa_run_newest(run) : NULL;
    ok = loaded && fa_claims_visit(self, count_own, own, err) &&
         (fa_digest_equal(loaded->digest, fa_digest_from_bytes(newest->digest)) ||
          fa_fail(err, FA_CORRUPT, "%s is not the version that the cluster published",
                  fa_model_path(&self->slot->state, newest->number).text));
    fa_version_release(loaded);
    if (ok) {
        return run;
    }
    fa_run_free(run);
    return NULL;
}

static bool start(fa_cluster *self, fa_run *run, fa_error *err)
{
    if (!fa_run_start(run, err)) {
        fa_run_free(run);
        return fa_cluster_worker_give_up(self, err);
    }
    self->run = run;
    self->share_count = 0;
    self->followed_revision = self->reports_counted_to = 0;
    self->version = self->backfilled_to = fa_run_summarize(run).version;
    self->staged = (fa_digest){0};
    return true;
}

static void open_to_clients(fa_cluster *self)
{
    self->slot->run = self->run;
    fa_slot_reopen(self->slot);
    fa_slot_announce(self->slot);
}

bool fa_loading_load(fa_cluster *self, fa_error *err)
{
    if (!check_options(self, err)) {
        return fa_cluster_worker_give_up(self, err);
    }
    /* Before the run opens, so that no client is told of an end which this start has moved. */
    self->has_acted = false;
    if (!fa_shared_propose(self, err)) {
        return false;
    }
    if (self->has_acted) {
        return true;
    }
    self->has_acted = true;
    fa_run_options options;
    if (!fa_shared_configure(self, &options, err)) {
        return fa_cluster_worker_give_up(self, err);
    }
    if (!fa_shared_roster_load(self, &options, err)) {
        return false;
    }
    own_claims own = {self};
    fa_run *run = load_as_claimed(self, &options, &own, err);
    if (!run) {
        return fa_cluster_worker_give_up(self, err);
    }
    if (own.stored != own.claims || fa_run_summarize(run).accepted != own.claims) {
        fa_run_free(run);
        if (own.claims == 0) { /* a discard would mend nothing, and each one opens the round again */
            fa_fail(err, FA_IO, "cannot empty %s", self->slot->state.journal.text);
            return fa_cluster_worker_give_up(self, err);
        }
        fa_replica_share lost = {.id = self->replica_id.id, .updates = own.claims};
        memcpy(lost.address, self->address, sizeof lost.address);
        return fa_cluster_discard(self, &lost, "lost", err);
    }
    if (!start(self, run, err)) {
        return false;
    }
    self->optimizer_version = fa_version_identity(self->view.round->newest);
    self->is_stale = false;
    self->has_served = true;
    fa_peer_export_set_secret(&self->export, self->view.run->secret);
    bool ok = fa_shared_follow(self, err) && fa_claims_recount(self, err);
    fa_cluster_worker_set_trouble(self, !ok ? err : self->cut_off_until > 0 ? &self->trouble : NULL);
    open_to_clients(self);
    return ok;
}

void fa_loading_load_stale(fa_cluster *self)
{
    bool found = false;
    uint64_t number;
    fa_error err;
    if (self->has_tried_stale || !self->replica_id.has_joined ||
        !fa_version_find_newest(&self->slot->state, &found, &number, &err) || !found) {
        return;
    }
    self->has_tried_stale = true;
    /* Another replica may have extended the run, so no client may be told that it is over. */
    fa_run_options options = *self->slot->config;
    options.rounds = 0;
    fa_run *run = fa_run_load_with(self->slot, &options, &err);
    if (!run) {
        fa_log(FA_LOG_WARNING, "cannot serve downloads meanwhile: %s", err.message);
    } else if (start(self, run, &err)) {
        self->is_stale = true;
        open_to_clients(self);
    }
}
