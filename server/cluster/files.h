/* A proposed version's files wait in STATE/offer until etcd says that it is published, so STATE/models never
 * has a version that might not be. Each file is checked by its digest. Only the cluster worker calls these.
 */
#pragma once

#include "server/cluster/view.h"

/* Writes the round's ledger from its claims, in STATE/offer. */
bool fa_files_write_ledger(const fa_cluster *self, uint64_t *size, fa_error *err);
/* These fetch a file from another replica, unless it is here already. */
bool fa_files_fetch_ledger(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err);
bool fa_files_fetch_model(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err);
/* Fetches a published version straight into STATE/models. */
bool fa_files_fetch_kept(fa_cluster *self, uint64_t number, fa_error *err);
/* Fetches one older version that this replica would have kept, if it had been a member at the time. */
void fa_files_backfill(fa_cluster *self);
