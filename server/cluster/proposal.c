/* The leader's work on a sealed round. It merges into sums of its own, and leaves the replica's partial sum
 * as it is: if the offer comes to nothing, another leader will ask for that. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/aggregate/fold/merge.h"
#include "server/aggregate/weigh.h"
#include "server/cluster/internal.h"
#include "server/run/internal.h"

enum {
    LISTED_DISCARDS = 100
};

typedef struct {
    uint64_t number, clipped, ledger_bytes;
    fa_tensor_notes *notes;
    fa_digest values, model_file, optimizer_file, ledger_file;
    Fedagg__Store__Event *record;
} draft;

static bool fail_own(fa_error *err)
{
    return err->code != FA_NO_MEMORY && fa_fail(err, FA_STORAGE_FAILED, "%s", err->message);
}

/* ---- Merging */

void fa_offer_drop_sums(fa_cluster *self)
{
    fa_aggregate_close(&self->merged);
    self->merged = (fa_aggregate){0};
}

static bool empty_sums(fa_cluster *self, fa_error *err)
{
    if (self->merged.schema) {
        fa_aggregate_reset(&self->merged);
    } else if (!fa_aggregate_init(&self->merged, self->run->schema, err)) {
        fa_offer_drop_sums(self);
        return false;
    }
    return true;
}

static bool weigh(void *combiner, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *entry,
                  fa_error *err)
{
    (void)claim, (void)err;
    fa_weigh_meta(combiner, &entry->meta);
    return true;
}

/* All that needs the claims, which the mirror may not keep during the transfers. */
static bool prepare(fa_cluster *self, draft *next, fa_error *err)
{
    fa_run *run = self->run;
    run->combiner.steps = (fa_step_sums){0};
    next->notes = calloc(run->schema->count, sizeof *next->notes);
    if (!next->notes) {
        return fa_fail_memory(err);
    }
    memcpy(next->notes, run->newest->notes, run->schema->count * sizeof *next->notes);
    return (fa_claims_visit(self, weigh, &run->combiner, err) &&
            fa_files_write_ledger(self, &next->ledger_bytes, err)) ||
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

static bool merge_other(fa_cluster *self, fa_replica_share *share, draft *next, fa_error *err)
{
    fa_contact contact;
    fa_sum_label label = {next->number, self->reopenings};
    const fa_peer *peer = fa_contact_make(&contact, self, fa_view_replica(&self->view, share->id.text), true);
    if (!fa_peer_merge_sum(peer, &label, &self->merged, err) || !check_label(&label, share, err)) {
        share->missing_since = share->missing_since > 0 ? share->missing_since : fa_now();
        return fa_fail(err, FA_UNAVAILABLE, "no partial sum from %s: %s", peer->address, err->message);
    }
    share->missing_since = 0;
    next->clipped += label.clipped;
    return true;
}

static bool merge_all(fa_cluster *self, draft *next, fa_error *err)
{
    for (fa_replica_share *share = self->shares; share < self->shares + self->share_count; share++) {
        if (share->updates > 0 && !fa_membership_is_self(self, share->id.text) &&
            !merge_other(self, share, next, err)) {
            return false;
        }
    }
    next->clipped += self->run->combiner.clipped;
    return fa_aggregate_merge(&self->merged, &self->run->combiner.aggregate, err);
}

/* ---- The version */

/* A follower leaves its optimiser's state on disk. */
static bool restore(fa_cluster *self, fa_error *err)
{
    fa_run *run = self->run;
    bool has_state = fa_digest_equal(self->in_state, fa_version_identity(self->view.round->newest));
    self->in_state = (fa_digest){0};
    uint64_t newest = run->newest->number;
    fa_optimizer_count_from(run->combiner.optimizer, newest, fa_controls_steps(self->view.controls, newest));
    return fa_files_restore_model(self, err) &&
           (has_state || fa_optimizer_restore(run->combiner.optimizer, newest, run->schema->values, err));
}

static bool step(fa_cluster *self, draft *next, fa_error *err)
{
    fa_run *run = self->run;
    fa_combiner *combiner = &run->combiner;
    self->in_model = (fa_digest){0};

    fa_follow_stop_lending(self);
    fa_aggregate own = combiner->aggregate;
    combiner->aggregate = self->merged;
    bool ok = fa_combiner_finish(combiner, &run->round.tally, next->number, next->notes, err);
    combiner->aggregate = own;
    combiner->closed = combiner->noised = false;
    return ok;
}

static bool combine(fa_cluster *self, draft *next, fa_error *err)
{
    return empty_sums(self, err) && merge_all(self, next, err) &&
           ((restore(self, err) && step(self, next, err)) || fail_own(err));
}

/* Fails with FA_NOT_FOUND, which is how the leader knows that it may have to give up. */
static bool roll_back(fa_cluster *self, draft *next, fa_error *err)
{
    fa_run *run = self->run;
    uint64_t source = self->view.round->rollback->version;
    self->in_model = self->in_state = (fa_digest){0};
    if (!fa_files_gather_kept(self, source, err) || !fa_rollback_read_source(run, source, err) ||
        !fa_rollback_restore_optimizer(run, self->view.controls, err)) {
        return fa_fail(err, FA_NOT_FOUND, "cannot roll back to version %" PRIu64 ": %s", source,
                       err->message);
    }
    fa_rollback_restore(run, next->number, next->notes);
    return true;
}

static bool save(fa_cluster *self, draft *next, fa_error *err)
{
    fa_run *run = self->run;
    const fa_state *state = &self->host->state;
    fa_state offer = fa_offer_state(state);
    fa_version *version = fa_optimizer_save(run->combiner.optimizer, next->number, err)
                              ? fa_version_save(&offer, run->schema, next->number, err)
                              : NULL;
    if (!version) {
        return false;
    }
    next->values = version->digest;
    fa_version_release(version);
    return fa_file_digest(fa_model_path(&offer, next->number).text, &next->model_file, err) &&
           fa_file_digest(fa_ledger_path(&offer, next->number).text, &next->ledger_file, err) &&
           (!fa_optimizer_describe(&run->config.aggregate.optimizer, run->schema).optimizer ||
            fa_file_digest(fa_optimizer_state_path(state, next->number).text, &next->optimizer_file, err));
}

static bool describe(fa_run *run, draft *next, fa_error *err)
{
    uint8_t bits[FA_MAX_TENSORS / 8];
    ProtobufCBinaryData changed = fa_publish_changes(run, next->notes, next->number, bits);
    pthread_mutex_lock(&run->lock);
    next->record = run->controller.rollback.source ? fa_rollback_describe(run, changed, err)
                                                   : fa_history_describe(&run->round, &(fa_left_out){0},
                                                                         next->ledger_bytes, changed, err);
    pthread_mutex_unlock(&run->lock);
    return next->record != NULL;
}

static bool offer(fa_cluster *self, draft *next, fa_error *err)
{
    const Fedagg__Cluster__Round *round = self->view.round;
    Fedagg__V1__DiscardedSum *discarded[LISTED_DISCARDS];
    Fedagg__V1__RoundSummary summary = *next->record->round->summary;
    summary.clipped = next->clipped;
    summary.closed_by_admin = self->view.controls->closed_round == next->number && !round->rollback;
    summary.timed_out = summary.timed_out && !summary.closed_by_admin;
    summary.discarded_sums = discarded;
    summary.n_discarded_sums = fa_min(round->n_discards, LISTED_DISCARDS);
    for (size_t i = 0; i < summary.n_discarded_sums; i++) {
        discarded[i] = round->discards[i]->summary;
    }
    Fedagg__Store__Round record = *next->record->round;
    record.summary = &summary;

    Fedagg__Cluster__Version version = FEDAGG__CLUSTER__VERSION__INIT;
    version.number = next->number;
    version.digest = fa_digest_as_bytes(&next->values);
    version.model_file = fa_digest_as_bytes(&next->model_file);
    version.ledger_file = fa_digest_as_bytes(&next->ledger_file);
    if (!fa_digest_equal(next->optimizer_file, (fa_digest){0})) {
        version.optimizer_file = fa_digest_as_bytes(&next->optimizer_file);
    }
    version.record = &record;
    self->held = self->in_model = self->in_state = fa_version_identity(&version);

    fa_amendment amendment;
    fa_amendment_begin(self, &amendment);
    amendment.round.offer = &version;
    fa_amendment_add(&amendment, (fa_etcd_change){FA_ETCD_PUT, self->hold_key.text, NULL, self->lease});
    return fa_amendment_make(self, &amendment, err);
}

bool fa_offer_make(fa_cluster *self, fa_error *err)
{
    draft next = {.number = self->run->newest->number + 1};
    self->held = (fa_digest){0};
    bool ok = prepare(self, &next, err) &&
              (self->view.round->rollback ? roll_back(self, &next, err) : combine(self, &next, err)) &&
              ((save(self, &next, err) && describe(self->run, &next, err)) || fail_own(err)) &&
              offer(self, &next, err);
    fa_rollback_clear(&self->run->controller.rollback);
    free(next.notes);
    fedagg__store__event__free_unpacked(next.record, NULL);
    return ok;
}
