/* The state of a replica, and the steps of its cluster worker. Only cluster/ includes this file. The cluster
 * worker owns every field, unless the field's comment says otherwise.
 *
 * Each step begins with a fresh view, and ends with the first action that blocks: a write to etcd, or a
 * transfer. So nothing is ever decided on two different views. */
#pragma once

#include "server/cluster/cluster.h"
#include "server/cluster/etcd/compactor.h"
#include "server/cluster/files.h"
#include "server/cluster/membership.h"
#include "server/cluster/peer/service.h"
#include "server/cluster/places.h"
#include "server/cluster/replica_id.h"
#include "server/cluster/shared_roster.h"
#include "server/cluster/writes.h"
#include "server/run/operations.h"
#include "server/run/publisher.h"

#define FA_DRAINING "this replica is draining; another will take its clients"

struct fa_cluster {
    fa_run_slot *slot;
    fa_host *host;
    const fa_cluster_options *options;
    fa_tls *tls;
    fa_replica_id replica_id;
    fa_peer_export export;
    fa_name prefix;
    fa_etcd *etcd;
    fa_mirror *mirror;
    fa_view view;
    fa_compactor compactor;
    fa_shared_options shared;

    fa_worker worker;
    unsigned next_task; /* The tasks of a step take turns. */
    bool has_acted;     /* The step is over, and the next one need not wait. */

    /* membership.c */
    char address[sizeof((fa_peer *)0)->address];
    fa_key member_key, staged_key, given_key;
    int64_t lease, member_revision;
    uint64_t no_campaign_until, cut_off_until;

    /* loading.c */
    fa_run *run;      /* The slot's run, or NULL. */
    uint64_t version; /* The run's newest version. */
    bool is_stale;    /* The run's files may differ from what etcd has, so it must be loaded again. */
    bool is_behind;   /* This replica knows that its version is not the cluster's newest. */
    bool has_checked_options, has_tried_stale, has_served;

    /* claims.c and evaluations.c: what the run has counted. */
    uint32_t generation;
    int64_t counted_to; /* A revision. */
    uint64_t reopenings;
    fa_replica_share *shares;
    size_t share_count;
    int64_t reports_counted_to; /* The revision up to which the run has counted reports. */

    /* follow.c, lead.c and proposal.c */
    int64_t followed_revision;
    uint64_t round_changed_at, second_copy_at, retry_at;
    fa_error obstacle; /* What keeps a sealed round from being published, as far as this replica knows. */
    fa_aggregate merged;
    fa_digest staged;            /* The identity of the version that waits in STATE/offer, or zeros. */
    fa_digest optimizer_version; /* The identity of the version whose state the optimiser has, or zeros. */

    fa_decider *decider; /* decider.c. It is NULL unless this replica leads a cohort. */

    /* files.c */
    uint64_t backfilled_to; /* The oldest version that this replica has looked for. */
    size_t source; /* The replica that answered last. It is asked first, since silence costs a lease. */

    /* These have been taken from their queues, but not yet answered. */
    STAILQ_HEAD(fa_waiting_reports, fa_report) waiting_reports;
    fa_admin_command *command;
    fa_release_command *release;
    bool is_command_committed, is_release_committed;

    /* Other threads use these too. The worker's monitor guards those that are not atomic. */
    bool has_stopped;
    atomic_bool is_troubled, is_draining, is_ready, stopping, has_straggler;
    fa_queue submitted, commands, releases, reports, first_models;
    fa_place_requests requests;
    fa_error trouble; /* Why this replica takes no updates, unless the code is FA_OK. */
    Fedagg__V1__Cluster *status;
    _Atomic uint64_t current_as_of, wanted_as_of; /* Times, for fa_run_is_current and fa_run_make_current. */
};

extern const fa_topology fa_cluster_topology;

/* ---- worker.c */

void *fa_cluster_worker_main(void *context);
/* Stops the daemon, for an error that no retry can fix. Returns false. */
bool fa_cluster_worker_give_up(fa_cluster *self, const fa_error *why);
/* Refuses clients with this error from now on, or admits them again if it is NULL. */
void fa_cluster_worker_set_trouble(fa_cluster *self, const fa_error *why);

/* ---- What every replica does in a step */

/* Makes the run agree with the round's key. It calls the next two. */
bool fa_follow(fa_cluster *self, fa_error *err);
bool fa_cluster_follow_evaluations(fa_cluster *self, fa_error *err);
bool fa_cluster_copy_audit(fa_cluster *self, fa_error *err);
/* Takes the oldest command one step further. */
bool fa_cluster_apply_command(fa_cluster *self, fa_error *err);
void fa_cluster_refuse_commands(fa_cluster *self, const fa_error *why);
bool fa_reports_commit(fa_cluster *self, fa_error *err);
void fa_reports_refuse(fa_cluster *self, const fa_error *why);

/* ---- What only the leader does */

bool fa_lead(fa_cluster *self, fa_error *err);
bool fa_cluster_conclude_evaluations(fa_cluster *self, fa_error *err);
/* Builds the next version from every replica's sums, stages it, and proposes it in etcd. */
bool fa_cluster_propose_version(fa_cluster *self, fa_error *err);
/* The merged sums are kept for the next round until this frees them, since new pages cost more than a merge.
 */
void fa_cluster_free_merged_sums(fa_cluster *self);

/* ---- joining.c and loading.c */

/* Tries to create the cluster's run, if this replica has a model. */
bool fa_join_create_run(fa_cluster *self, fa_error *err);
/* Brings the state directory into the cluster's run and up to its newest version, and then loads it. */
bool fa_join_catch_up(fa_cluster *self, fa_error *err);
/* Refuses clients with `why`, and returns once every submitted update has been answered. */
void fa_loading_quiesce(fa_cluster *self, const fa_error *why);
/* Ends the calls that use the run, and frees it. Calls are refused until it is loaded again. */
bool fa_loading_unload(fa_cluster *self, fa_error *err);
/* The state directory must be at the view's newest version. */
bool fa_loading_load(fa_cluster *self, fa_error *err);
/* Loads whatever the directory has, only to serve downloads. */
void fa_loading_load_stale(fa_cluster *self);

/* ---- status.c. Any thread may call all but the first. */

void fa_status_refresh(fa_cluster *self);
/* For the topology's table. A replica is untroubled if it takes updates. It is ready even without etcd,
 * because it still serves downloads. It is needed while a member has yet to fetch the last version. */
bool fa_cluster_is_untroubled(void *context, fa_error *why_not);
bool fa_cluster_is_ready(void *context, fa_error *why_not);
bool fa_cluster_is_needed(void *context, uint64_t finished_for);
void fa_cluster_extend_status(void *context, Fedagg__V1__Status *status, fa_status_user *use,
                              void *use_context);
