/* A view is the cluster as etcd had it at one revision: the mirror's keys, unpacked, except claims, places
 * and evaluators. The cluster worker owns it, and refreshes it at the start of each step. */
#pragma once

#include <stdio.h>

#include "fedagg/cluster/cluster.pb-c.h"
#include "rpc/aggregator.h"
#include "server/cluster/etcd/mirror.h"
#include "server/cluster/keys.h"
#include "server/cluster/peer/client.h"
#include "server/store/controls.h"

enum {
    /* A cluster has the first format until it uses a cohort, --hold or an admin's --server-lr, which older
     * replicas would ignore. */
    FA_FIRST_CLUSTER_FORMAT = 1,
    FA_CLUSTER_FORMAT = 2,
    FA_MAX_REPLICAS = 256,
};

typedef struct fa_cluster fa_cluster;

typedef struct {
    fa_digest_text id;
    Fedagg__Cluster__Member *member;
    int64_t revision, lease;
    int64_t staged_at; /* The revision at which it confirmed that it has the proposed version, or 0. */
} fa_replica;

/* A revision is 0 for a key that does not exist. */
typedef struct {
    int64_t revision;
    Fedagg__Cluster__Run *run; /* These three are NULL until the cluster has a model. */
    Fedagg__Cluster__Round *round;
    fa_controls *controls;
    int64_t round_revision, tally_version, report_tally_version, conclusions;
    int64_t leader_revision, leader_lease;
    fa_replica replicas[FA_MAX_REPLICAS];
    size_t replica_count;
} fa_view;

/* Fails with FA_CORRUPT or FA_UNSUPPORTED for keys that this fedagg cannot have written. */
bool fa_view_refresh(fa_view *view, const fa_mirror *mirror, fa_error *err);
void fa_view_clear(fa_view *view);

const fa_replica *fa_view_replica(const fa_view *view, const char *id); /* NULL if it is away */
/* How many replicas have staged the proposed version. */
size_t fa_view_staged_count(const fa_view *view);
/* How many times the round has had to be counted afresh. */
uint64_t fa_view_reopenings(const fa_view *view);
/* How many times that replica's claims have been discarded in this round. */
uint32_t fa_view_generation(const fa_view *view, const char *id);

/* Free the result with protobuf_c_message_free_unpacked. */
void *fa_item_unpack(const fa_etcd_item *item, const ProtobufCMessageDescriptor *type, fa_error *err);
/* Returns the rest of the item's key if it starts with `folder`, and otherwise NULL. */
const char *fa_item_name_in(const fa_etcd_item *item, const char *folder);
bool fa_version_is_sound(const Fedagg__Cluster__Version *version);

/* One digest that covers all of a version's files. */
fa_digest fa_version_identity(const Fedagg__Cluster__Version *version);
