/* Writes to etcd, each on condition that the view which it was decided on still holds. */
#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/checked.h"
#include "server/cluster/internal.h"

bool fa_cluster_write(fa_cluster *self, const fa_etcd_transaction *transaction, int64_t *revision,
                      fa_error *err)
{
    self->has_acted = true;
    if (!fa_etcd_transact(self->etcd, transaction, revision, err)) {
        return false;
    }
    /* A condition that fails shows that some change is on its way to the mirror. */
    return fa_mirror_await(self->mirror, *revision > 0 ? *revision : self->view.revision + 1, err);
}

typedef struct {
    const ProtobufCMessageDescriptor *type;
    void *message;
} reading;

static bool unpack(void *context, const fa_etcd_item *item, fa_error *err)
{
    reading *self = context;
    self->message = self->message ? self->message : fa_item_unpack(item, self->type, err);
    return self->message != NULL;
}

void *fa_cluster_read(fa_cluster *self, const char *key, const ProtobufCMessageDescriptor *type,
                      fa_error *err)
{
    reading read = {type};
    if (fa_etcd_list(self->etcd, key, unpack, &read, err) && !read.message) {
        fa_key_fail_foreign(key, err);
    }
    return read.message;
}

void fa_amendment_require(fa_amendment *amendment, const char *key, int64_t revision)
{
    assert(amendment->condition_count < FA_COUNT(amendment->conditions));
    amendment->conditions[amendment->condition_count++] =
        (fa_etcd_condition){FA_ETCD_MODIFIED_AT, key, revision};
}

void fa_amendment_add(fa_amendment *amendment, fa_etcd_change change)
{
    assert(amendment->change_count < FA_COUNT(amendment->changes));
    amendment->changes[amendment->change_count++] = change;
}

void fa_amendment_begin(const fa_cluster *self, fa_amendment *amendment)
{
    const fa_view *view = &self->view;
    *amendment = (fa_amendment){.round = *view->round};
    fa_amendment_require(amendment, FA_KEY_ROUND, view->round_revision);
    fa_amendment_require(amendment, self->member_key.text, self->member_revision);
    if (fa_membership_is_leader(self)) {
        fa_amendment_require(amendment, FA_KEY_LEADER, view->leader_revision);
    }
    fa_amendment_add(amendment, (fa_etcd_change){FA_ETCD_PUT, FA_KEY_ROUND, &amendment->round.base});
}

bool fa_amendment_make(fa_cluster *self, fa_amendment *amendment, fa_error *err)
{
    int64_t revision = 0;
    bool ok = fa_cluster_write(self,
                               &(fa_etcd_transaction){amendment->conditions, amendment->condition_count,
                                                      amendment->changes, amendment->change_count},
                               &revision, err);
    amendment->is_made = revision > 0;
    return ok;
}

bool fa_cluster_discard(fa_cluster *self, const fa_replica_share *share, const char *reason, fa_error *err)
{
    Fedagg__V1__DiscardedSum summary = FEDAGG__V1__DISCARDED_SUM__INIT;
    summary.replica = (char *)share->address;
    summary.updates = share->updates;
    summary.reason = (char *)reason;
    Fedagg__Cluster__Discard added = FEDAGG__CLUSTER__DISCARD__INIT;
    added.replica = (char *)share->id.text;
    added.summary = &summary;

    fa_amendment amendment;
    fa_amendment_begin(self, &amendment);
    /* No claim may slip in meanwhile, or the count would be wrong. */
    amendment.conditions[amendment.condition_count++] =
        (fa_etcd_condition){FA_ETCD_VERSION_BELOW, FA_KEY_TALLY, self->view.tally_version + 1};
    Fedagg__Cluster__Round *round = &amendment.round;
    round->sealed = round->rollback != NULL;
    round->offer = NULL;
    round->discards = calloc(++round->n_discards, sizeof(Fedagg__Cluster__Discard *));
    if (!round->discards) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < round->n_discards; i++) {
        round->discards[i] = i + 1 < round->n_discards ? self->view.round->discards[i] : &added;
    }
    bool ok = fa_amendment_make(self, &amendment, err);
    free(round->discards);
    if (amendment.is_made) {
        fa_log(FA_LOG_WARNING,
               "round %" PRIu64
               " goes on without the partial sum of %s (%s); updates to be sent again: %" PRIu64,
               round->newest->number + 1, share->address, reason, share->updates);
    }
    return ok;
}
