/* The leader's work on a sealed round. It merges the replicas' partial sums, has the publisher build the next
 * version and stage it in STATE/offer, and proposes that version in etcd.
 *
 * It merges into separate sums and leaves this replica's partial sum as it is, because another leader will
 * ask for that if the proposal fails. */
#include <inttypes.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/aggregate/fold/merge.h"
#include "server/aggregate/optimizer/optimizer.h"
#include "server/cluster/internal.h"
#include "server/store/delta.h"

enum {
    LISTED_DISCARDS = 100
};

/* Marks a failure as this replica's own, which another leader might not have. */
static bool fail_own(fa_error *err)
{
    return err->code != FA_NO_MEMORY && fa_fail(err, FA_STORAGE_FAILED, "%s", err->message);
}

/* ---- Merging */

void fa_cluster_free_merged_sums(fa_cluster *self)
{
    fa_aggregate_close(&self->merged);
    self->merged = (fa_aggregate){0};
}

static bool empty_sums(fa_cluster *self, fa_error *err)
{
    if (self->merged.schema) {
        fa_aggregate_reset(&self->merged);
    } else if (!fa_aggregate_init(&self->merged, fa_run_schema(self->run), err)) {
        fa_cluster_free_merged_sums(self);
        return false;
    }
    return true;
}

static bool count_claim(void *run, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *entry,
                        fa_error *err)
{
    (void)claim, (void)err;
    fa_run_show_rule(run, &entry->meta);
    return true;
}

/* This does all that needs the claims, since the mirror may lose them during the transfers. */
static bool read_claims(fa_cluster *self, fa_merged_round *round, fa_error *err)
{
    fa_run_reset_rule(self->run);
    return (fa_claims_visit(self, count_claim, self->run, err) &&
            fa_files_write_ledger(self, &round->ledger_bytes, err)) ||
           fail_own(err);
}

static bool check_label(const fa_sum_label *label, const fa_replica_share *share, fa_error *err)
{
    if (!fa_digest_equal(label->replica, fa_digest_of(share->id.text, sizeof share->id.text - 1))) {
        return fa_fail(err, FA_UNAVAILABLE, "another replica now answers at that address");
    }
    return label->updates == share->updates ||
           fa_fail(err, FA_CORRUPT, "it has %" PRIu64 " updates for %" PRIu64 " claims", label->updates,
                   share->updates);
}

static bool merge_other(fa_cluster *self, fa_replica_share *share, fa_merged_round *round, fa_error *err)
{
    fa_member_call call;
    fa_sum_label label = {self->version + 1, self->reopenings};
    const fa_peer *peer = fa_membership_call(&call, self, fa_view_replica(&self->view, share->id.text), true);
    if (!fa_peer_merge_sum(peer, &label, &self->merged, err) || !check_label(&label, share, err)) {
        share->missing_since = share->missing_since > 0 ? share->missing_since : fa_now();
        return fa_fail(err, FA_UNAVAILABLE, "no partial sum from %s: %s", peer->address, err->message);
    }
    share->missing_since = 0;
    round->clipped += label.clipped;
    return true;
}

static bool merge_all(fa_cluster *self, fa_merged_round *round, fa_error *err)
{
    for (fa_replica_share *share = self->shares; share < self->shares + self->share_count; share++) {
        if (share->updates > 0 && !fa_membership_is_self(self, share->id.text) &&
            !merge_other(self, share, round, err)) {
            return false;
        }
    }
    fa_round_sums own = fa_run_sums(self->run);
    round->clipped += own.clipped;
    return fa_aggregate_merge(&self->merged, own.sums, err);
}

/* ---- Preparing the source */

/* A replica that only follows leaves the optimiser's state on disk, so a new leader has to read it. */
static bool prepare_aggregate(fa_cluster *self, fa_merged_round *round, fa_error *err)
{
    if (!empty_sums(self, err) || !merge_all(self, round, err)) {
        return false;
    }
    bool is_stale = !fa_digest_equal(self->optimizer_version, fa_version_identity(self->view.round->newest));
    self->optimizer_version = (fa_digest){0};
    if (!fa_publisher_restore_values(self->run, err) ||
        !fa_publisher_restore_optimizer(self->run, is_stale, err)) {
        return fail_own(err);
    }
    fa_peer_export_withdraw(&self->export);
    return true;
}

/* Fails with FA_NOT_FOUND, which tells the leader that it may have to give up the rollback. */
static const fa_version_source *open_rollback(fa_cluster *self, fa_error *err)
{
    uint64_t version = self->view.round->rollback->version;
    uint64_t steps = fa_controls_steps(self->view.controls, self->version + 1);
    self->optimizer_version = (fa_digest){0};
    const fa_version_source *source = fa_files_fetch_kept(self, version, err)
                                          ? fa_rollback_source_open(self->run, version, steps, err)
                                          : NULL;
    if (!source) {
        fa_fail(err, FA_NOT_FOUND, "cannot roll back to version %" PRIu64 ": %s", version, err->message);
    }
    return source;
}

/* ---- Proposing the version */

typedef struct {
    fa_digest model, ledger, optimizer; /* The last is zeros if the optimiser has no state. */
} file_digests;

static bool stage(fa_cluster *self, const fa_next_version *next, file_digests *files, fa_error *err)
{
    const fa_state *state = &self->slot->state;
    fa_state offer = fa_offer_state(state);
    return fa_publisher_stage(self->run, &offer, err) &&
           fa_file_digest(fa_model_path(&offer, next->number).text, &files->model, err) &&
           fa_file_digest(fa_ledger_path(&offer, next->number).text, &files->ledger, err) &&
           (!fa_optimizer_describe(&fa_run_options_of(self->run)->aggregate.optimizer, next->schema)
                 .optimizer ||
            fa_file_digest(fa_optimizer_state_path(state, next->number).text, &files->optimizer, err));
}

static bool propose(fa_cluster *self, const fa_next_version *next, file_digests *files, fa_error *err)
{
    const Fedagg__Cluster__Round *round = self->view.round;
    Fedagg__V1__DiscardedSum *discarded[LISTED_DISCARDS];
    Fedagg__Store__Round record = *next->records[0]->round;
    Fedagg__V1__RoundSummary summary = *record.summary;
    summary.discarded_sums = discarded;
    summary.n_discarded_sums = fa_min(round->n_discards, LISTED_DISCARDS);
    for (size_t i = 0; i < summary.n_discarded_sums; i++) {
        discarded[i] = round->discards[i]->summary;
    }
    record.summary = &summary;

    Fedagg__Cluster__Version version = FEDAGG__CLUSTER__VERSION__INIT;
    version.number = next->number;
    version.digest = fa_digest_as_bytes(&next->file->digest);
    version.model_file = fa_digest_as_bytes(&files->model);
    version.ledger_file = fa_digest_as_bytes(&files->ledger);
    if (!fa_digest_equal(files->optimizer, (fa_digest){0})) {
        version.optimizer_file = fa_digest_as_bytes(&files->optimizer);
    }
    version.record = &record;
    fa_digest delta;
    fa_error absent;
    if (fa_file_digest(fa_delta_path(&self->slot->state, next->number).text, &delta, &absent)) {
        version.delta_file = fa_digest_as_bytes(&delta);
    }
    self->staged = self->optimizer_version = fa_version_identity(&version);

    fa_write write;
    fa_write_begin_round(self, &write);
    write.round.offer = &version;
    fa_write_add(&write, (fa_etcd_change){FA_ETCD_PUT, self->staged_key.text, NULL, self->lease});
    return fa_write_commit(self, &write, err);
}

static bool build_and_propose(fa_cluster *self, fa_version_source source, fa_error *err)
{
    file_digests files = {0};
    fa_state offer = fa_offer_state(&self->slot->state);
    const fa_next_version *next = fa_publisher_build(self->run, source, &offer, err);
    bool ok = next && stage(self, next, &files, err) ? propose(self, next, &files, err) : fail_own(err);
    fa_publisher_clear(self->run);
    return ok;
}

bool fa_cluster_propose_version(fa_cluster *self, fa_error *err)
{
    self->staged = (fa_digest){0};
    fa_merged_round round = {.sums = &self->merged};
    if (!read_claims(self, &round, err)) {
        return false;
    }
    if (self->view.round->rollback) {
        const fa_version_source *source = open_rollback(self, err);
        return source && build_and_propose(self, *source, err);
    }
    return prepare_aggregate(self, &round, err) && build_and_propose(self, fa_aggregate_source(&round), err);
}
