/* This daemon as one replica of a cluster. docs/internals/cluster-internals.md explains the whole.
 *
 * etcd holds every fact that replicas must agree on. Each replica mirrors those, and one thread, the cluster
 * worker, makes the local run follow them. Every write is conditional on what the writer last saw, so one
 * that is behind, or cut off, changes nothing. */
#pragma once

#include "server/api/grpc/service.h"
#include "server/cluster/options.h"

/* What a start would find wrong with the cluster's options, or with the state directory's part in one. */
bool fa_cluster_check(const fa_cluster_options *options, const char *state_dir, fa_error *err);

/* Sets the service's `cluster`, if the options ask for one. `tls` may be NULL. */
bool fa_cluster_open(fa_service *service, const fa_cluster_options *options, const char *bound_address,
                     fa_tls *tls, fa_error *err);
/* These three accept NULL. Stop it while the event loops still run, and free it after the run. */
bool fa_cluster_start(fa_cluster *cluster, fa_error *err);
void fa_cluster_stop(fa_cluster *cluster);
void fa_cluster_free(fa_cluster *cluster);

/* ---- From any thread */

/* Makes this the cluster's version 0, and starts the run. Fails with FA_BUSY if another got there first. */
bool fa_cluster_found(fa_cluster *cluster, const fa_model *model, fa_error *err);

/* Whether it takes updates. */
bool fa_cluster_is_untroubled(fa_cluster *cluster, fa_error *why_not);
/* Whether a load balancer should send it clients. Without etcd it still should, for downloads. */
bool fa_cluster_is_ready(fa_cluster *cluster, fa_error *why_not);
/* Whether to stay after the run's end, for a member that has yet to fetch the last version. Accepts NULL. */
bool fa_cluster_is_needed(const fa_cluster *cluster, uint64_t finished_for);
/* A copy for the caller to free, or NULL if memory has run out. */
Fedagg__V1__Cluster *fa_cluster_describe(fa_cluster *cluster);
