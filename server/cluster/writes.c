#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/cluster/internal.h"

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

int64_t fa_cluster_revision_of(const fa_cluster *self, const char *key)
{
    const fa_etcd_item *item = fa_mirror_find(self->mirror, key);
    return item ? item->modified : 0;
}

void fa_write_begin(fa_write *write)
{
    write->condition_count = write->change_count = 0;
    write->revision = 0;
}

static const char *copy_key(fa_write *write, const char *key)
{
    fa_key *copy = &write->keys[write->condition_count + write->change_count];
    *copy = fa_key_in(key, "");
    return copy->text;
}

void fa_write_require(fa_write *write, const char *key, int64_t revision)
{
    assert(write->condition_count < FA_ETCD_MAX_STEPS);
    key = copy_key(write, key);
    write->conditions[write->condition_count++] = (fa_etcd_condition){FA_ETCD_MODIFIED_AT, key, revision};
}

void fa_write_require_count(fa_write *write, const char *key, int64_t most_puts)
{
    fa_write_require(write, key, most_puts + 1);
    write->conditions[write->condition_count - 1].kind = FA_ETCD_VERSION_BELOW;
}

void fa_write_add(fa_write *write, fa_etcd_change change)
{
    assert(write->change_count < FA_ETCD_MAX_STEPS);
    change.key = copy_key(write, change.key);
    write->changes[write->change_count++] = change;
}

void fa_write_put(fa_write *write, const char *key, const ProtobufCMessage *value)
{
    fa_write_add(write, (fa_etcd_change){FA_ETCD_PUT, key, value});
}

bool fa_write_has(const fa_write *write, const char *key)
{
    for (size_t i = 0; i < write->change_count; i++) {
        if (strcmp(write->changes[i].key, key) == 0) {
            return true;
        }
    }
    return false;
}

void fa_write_begin_round(const fa_cluster *self, fa_write *write)
{
    const fa_view *view = &self->view;
    fa_write_begin(write);
    write->round = *view->round;
    fa_write_require(write, FA_KEY_ROUND, view->round_revision);
    fa_write_require(write, self->member_key.text, self->member_revision);
    if (fa_membership_is_leader(self)) {
        fa_write_require(write, FA_KEY_LEADER, view->leader_revision);
    }
    fa_write_put(write, FA_KEY_ROUND, &write->round.base);
}

bool fa_write_commit(fa_cluster *self, fa_write *write, fa_error *err)
{
    self->has_acted = true;
    fa_etcd_transaction transaction = {write->conditions, write->condition_count, write->changes,
                                       write->change_count};
    /* A condition that fails shows that some change is on its way to the mirror. */
    return fa_etcd_transact(self->etcd, &transaction, &write->revision, err) &&
           fa_mirror_await(self->mirror, write->revision > 0 ? write->revision : self->view.revision + 1,
                           err);
}

bool fa_write_one(fa_cluster *self, const char *key, int64_t revision, fa_etcd_change change,
                  int64_t *made_at, fa_error *err)
{
    fa_write write;
    fa_write_begin(&write);
    fa_write_require(&write, key, revision);
    fa_write_add(&write, change);
    bool ok = fa_write_commit(self, &write, err);
    if (made_at && (ok || write.revision > 0)) {
        *made_at = write.revision;
    }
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

    fa_write write;
    fa_write_begin_round(self, &write);
    /* No claim may slip in meanwhile, or the count would be wrong. */
    fa_write_require_count(&write, FA_KEY_TALLY, self->view.tally_version);
    Fedagg__Cluster__Round *round = &write.round;
    round->sealed = round->rollback != NULL;
    round->offer = NULL;
    round->discards = calloc(++round->n_discards, sizeof(Fedagg__Cluster__Discard *));
    if (!round->discards) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < round->n_discards; i++) {
        round->discards[i] = i + 1 < round->n_discards ? self->view.round->discards[i] : &added;
    }
    bool ok = fa_write_commit(self, &write, err);
    free(round->discards);
    if (write.revision > 0) {
        fa_log(FA_LOG_WARNING,
               "round %" PRIu64
               " goes on without the partial sum of %s (%s); updates to be sent again: %" PRIu64,
               round->newest->number + 1, share->address, reason, share->updates);
    }
    return ok;
}
