/* A roster can be far larger than etcd allows, so each replica reads its own file, and the cluster's options
 * have only a fingerprint of the names. A replica loads the run only with names that match it. Only the
 * cluster worker calls these. */
#pragma once

#include "server/cluster/shared_options.h"

/* Notes the roster that this start has read, if any. Call it once, before the rest. */
void fa_shared_roster_init(fa_cluster *self);
/* Fills in the rosters of a change whose other fields are set. `before` is what this replica's earlier starts
 * were given, or NULL if it is new to the cluster. */
bool fa_shared_roster_choose(const fa_cluster *self, const Fedagg__Cluster__Given *before,
                             fa_option_change *change, fa_error *err);
/* Whether the cluster has a roster, and the slot has other names. */
bool fa_shared_lacks_roster(const fa_cluster *self);
/* Gives the closed slot the cluster's names, for a run with those options. If no file here has them, a
 * replica that is starting stops, and one that has been serving fails until the file has been replaced. */
bool fa_shared_roster_load(fa_cluster *self, const fa_run_options *options, fa_error *err);
