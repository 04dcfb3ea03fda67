/* This daemon as one replica of a cluster. docs/internals/cluster-internals.md explains the whole.
 *
 * etcd holds every fact that replicas must agree on. Each replica mirrors those, and one thread, the cluster
 * worker, makes the local run follow them. Every write is conditional on what the writer last saw, so one
 * that is behind, or cut off, changes nothing. */
#pragma once

#include "server/api/grpc/first_model.h"
#include "server/cluster/options.h"

/* What a start would find wrong with the cluster's options, or with the state directory's part in one. */
bool fa_cluster_check(const fa_cluster_options *options, const char *state_dir, fa_error *err);

/* Gives the service the cluster's topology. It writes nothing yet. */
bool fa_cluster_create(fa_service *service, const fa_cluster_options *options, fa_error *err);
