/* Tells the run's round of every replica's claims, so that it can answer any client for the whole cluster. */
#include <stdlib.h>
#include <string.h>

#include "server/cluster/internal.h"
#include "server/run/activity.h"

static bool visit_one(const fa_view *view, const fa_etcd_item *item, fa_claim_visitor *visit, void *context,
                      fa_error *err)
{
    Fedagg__Cluster__Claim *claim = fa_item_unpack(item, &fedagg__cluster__claim__descriptor, err);
    fa_ledger_entry entry;
    bool ok = claim && (claim->generation < fa_view_generation(view, claim->replica) ||
                        (fa_entry_read(claim->entry, view->round->newest->number + 1, &entry, err) &&
                         visit(context, claim, &entry, err)));
    fedagg__cluster__claim__free_unpacked(claim, NULL);
    return ok;
}

static bool visit_between(const fa_cluster *self, int64_t after, int64_t before, fa_claim_visitor *visit,
                          void *context, fa_error *err)
{
    for (const fa_etcd_item *item = fa_mirror_since(self->mirror, after); item && item->modified < before;
         item = fa_mirror_next(item)) {
        if (strncmp(item->key, FA_KEY_CLAIMS, strlen(FA_KEY_CLAIMS)) == 0 &&
            !visit_one(&self->view, item, visit, context, err)) {
            return false;
        }
    }
    return true;
}

bool fa_claims_visit(const fa_cluster *self, fa_claim_visitor *visit, void *context, fa_error *err)
{
    return visit_between(self, 0, INT64_MAX, visit, context, err);
}

/* ---- Whose they are */

static fa_replica_share *find_share(const fa_cluster *self, const char *id)
{
    for (size_t i = 0; i < self->share_count; i++) {
        if (strcmp(self->shares[i].id.text, id) == 0) {
            return &self->shares[i];
        }
    }
    return NULL;
}

uint64_t fa_claims_of(const fa_cluster *self, const char *id)
{
    const fa_replica_share *share = find_share(self, id);
    return share ? share->updates : 0;
}

fa_replica_share *fa_claims_share(fa_cluster *self, const char *id, const char *address, fa_error *err)
{
    fa_replica_share *share = find_share(self, id);
    if (share) {
        return share;
    }
    fa_replica_share *shares = realloc(self->shares, (self->share_count + 1) * sizeof *shares);
    if (!shares) {
        fa_fail_memory(err);
        return NULL;
    }
    self->shares = shares;
    share = &shares[self->share_count++];
    *share = (fa_replica_share){0};
    snprintf(share->id.text, sizeof share->id.text, "%.32s", id);
    snprintf(share->address, sizeof share->address, "%s", address);
    return share;
}

/* ---- Counting, with the run's lock */

static bool count_one(void *context, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *entry,
                      fa_error *err)
{
    fa_cluster *self = context;
    fa_round *round = &self->run->round;
    fa_replica_share *share = fa_claims_share(self, claim->replica, claim->address, err);
    uint64_t elapsed =
        round->ticking ? 0 : entry->elapsed; /* a clock that runs has counted that time itself */
    if (!share || !fa_round_recall(round, &entry->meta, round->tally.accepted + 1, elapsed, err)) {
        return false;
    }
    share->updates++;
    fa_activity_note_meta(self->host->activity, &entry->meta);
    return true;
}

static bool count_and_unlock(fa_cluster *self, int64_t before, fa_error *err)
{
    fa_run *run = self->run;
    uint64_t accepted = run->round.tally.accepted;
    bool ok = visit_between(self, self->counted_to, before, count_one, self, err);
    bool has_grown = run->round.tally.accepted > accepted;
    pthread_mutex_unlock(&run->lock);
    self->counted_to = before - 1;
    self->is_stale |= !ok;
    if (has_grown) {
        fa_coordinator_send(run, FA_EVENT_TICK);
    }
    return ok;
}

bool fa_claims_count(fa_cluster *self, int64_t before, fa_error *err)
{
    pthread_mutex_lock(&self->run->lock);
    return count_and_unlock(self, before, err);
}

bool fa_claims_recount(fa_cluster *self, fa_error *err)
{
    for (size_t i = 0; i < self->share_count; i++) {
        self->shares[i].updates = 0;
    }
    self->counted_to = 0;
    self->reopenings = fa_view_reopenings(&self->view);
    self->generation = fa_view_generation(&self->view, self->replica_id.id.text);
    pthread_mutex_lock(&self->run->lock);
    fa_round_reopen(&self->run->round);
    bool ok = count_and_unlock(self, self->view.revision + 1, err);
    fa_host_announce(self->host);
    return ok;
}
