#include <string.h>

#include "core/grow.h"
#include "server/cluster/internal.h"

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
        if (fa_item_name_in(item, FA_KEY_CLAIMS) && !visit_one(&self->view, item, visit, context, err)) {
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
    if (!FA_RESIZE(self->shares, self->share_count + 1, err)) {
        return NULL;
    }
    share = &self->shares[self->share_count++];
    *share = (fa_replica_share){0};
    snprintf(share->id.text, sizeof share->id.text, "%.32s", id);
    snprintf(share->address, sizeof share->address, "%s", address);
    return share;
}

/* ---- Counting */

typedef struct {
    fa_cluster *cluster;
    int64_t before; /* a revision */
    bool afresh;
} counting;

static bool count_one(void *context, const Fedagg__Cluster__Claim *claim, const fa_ledger_entry *entry,
                      fa_error *err)
{
    fa_cluster *self = context;
    fa_replica_share *share = fa_claims_share(self, claim->replica, claim->address, err);
    if (!share || !fa_run_count_update(self->run, entry, err)) {
        return false;
    }
    share->updates++;
    return true;
}

static bool count_new(void *context, fa_error *err)
{
    const counting *range = context;
    fa_cluster *self = range->cluster;
    bool ok = visit_between(self, self->counted_to, range->before, count_one, self, err) &&
              fa_places_follow(self, range->afresh, err);
    self->counted_to = range->before - 1;
    self->is_stale |= !ok;
    return ok;
}

bool fa_claims_count(fa_cluster *self, int64_t before, fa_error *err)
{
    return fa_run_count_updates(self->run, false, count_new, &(counting){self, before}, err);
}

bool fa_claims_recount(fa_cluster *self, fa_error *err)
{
    for (size_t i = 0; i < self->share_count; i++) {
        self->shares[i].updates = 0;
    }
    self->counted_to = 0;
    self->reopenings = fa_view_reopenings(&self->view);
    self->generation = fa_view_generation(&self->view, self->replica_id.id.text);
    return fa_run_count_updates(self->run, true, count_new, &(counting){self, self->view.revision + 1, true},
                                err);
}
