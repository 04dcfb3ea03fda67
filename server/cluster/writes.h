/* Reads and writes in etcd. Each write is a transaction that takes effect only if the view that it was
 * decided on is still true. Only the cluster worker calls these, and a write ends its step. */
#pragma once

#include "server/cluster/claims.h"

typedef struct {
    Fedagg__Cluster__Round round; /* The new value of the round's key, after fa_write_begin_round. */
    int64_t revision;             /* Afterwards, the revision of the changes, or 0 if they were not made. */

    fa_etcd_condition conditions[FA_ETCD_MAX_STEPS];
    fa_etcd_change changes[FA_ETCD_MAX_STEPS];
    fa_key keys[2 * FA_ETCD_MAX_STEPS];
    size_t condition_count, change_count;
} fa_write;

void fa_write_begin(fa_write *write);
/* Begins a write that replaces the round's key with `round`, which starts as a copy of the view's. It
 * requires that the key is unchanged, and that this replica is still a member, and still the leader if it
 * was. */
void fa_write_begin_round(const fa_cluster *self, fa_write *write);
/* These copy the key, but borrow the value. A revision of 0 requires that the key does not exist. */
void fa_write_require(fa_write *write, const char *key, int64_t revision);
void fa_write_require_count(fa_write *write, const char *key, int64_t most_puts);
void fa_write_add(fa_write *write, fa_etcd_change change);
void fa_write_put(fa_write *write, const char *key, const ProtobufCMessage *value);
/* Whether it changes that key already. etcd refuses a transaction that changes a key twice. */
bool fa_write_has(const fa_write *write, const char *key);
/* A condition that fails is no error. After success, the mirror has the changes or whatever prevented them.
 */
bool fa_write_commit(fa_cluster *self, fa_write *write, fa_error *err);
/* Commits one change, on condition that `key` has that revision. `made_at`, unless it is NULL, gets the
 * write's `revision` if etcd answers. */
bool fa_write_one(fa_cluster *self, const char *key, int64_t revision, fa_etcd_change change,
                  int64_t *made_at, fa_error *err);

/* Cancels a replica's claims, and opens the round again. */
bool fa_cluster_discard(fa_cluster *self, const fa_replica_share *share, const char *reason, fa_error *err);
/* The revision at which a key was last put, or 0 if it does not exist. */
int64_t fa_cluster_revision_of(const fa_cluster *self, const char *key);
/* Reads the message under a key that is not mirrored. The caller frees it. */
void *fa_cluster_read(fa_cluster *self, const char *key, const ProtobufCMessageDescriptor *type,
                      fa_error *err);
