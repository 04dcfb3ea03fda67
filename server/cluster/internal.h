/* The inside of a replica, for the files of this folder. All of it is the cluster worker's, but for what the
 * monitor guards.
 *
 * The cluster worker works in steps. Each begins with a fresh view, and ends with the first thing that
 * blocks: a write to etcd, or a transfer. So nothing is ever decided on two different views. */
#pragma once

#include "server/cluster/cluster.h"
#include "server/cluster/etcd/compactor.h"
#include "server/cluster/peer/service.h"
#include "server/cluster/replica_id.h"
#include "server/cluster/view.h"
#include "server/run/operations.h"
#include "server/run/publisher.h"

#define FA_DRAINING "this replica is draining; another will take its clients"

typedef struct fa_cluster fa_cluster;

/* The updates of the round at hand that one replica has. */
typedef struct {
    fa_digest_text id;
    char address[sizeof((fa_peer *)0)->address];
    uint64_t updates;
    uint64_t missing_since; /* when it was first seen to be away, or failed the leader; or 0 */
} fa_replica_share;

/* The cluster's options, as sets in the form of server/run/options/remembered.h. */
typedef struct {
    json_t *newest;   /* the view's, as of `revision` */
    json_t *in_force; /* which the run borrows from; the same object while the two are equal */
    int64_t revision, deferred_at;
    bool has_proposed; /* etcd has what this start was given */
} fa_shared_options;

struct fa_cluster {
    fa_run_slot *slot; /* only the cluster worker changes it */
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

    fa_worker worker;
    fa_queue submitted, commands, reports;
    /* These are times on fa_now's clock, for fa_run_is_current and fa_run_make_current. */
    _Atomic uint64_t current_as_of, wanted_as_of;

    /* membership.c */
    char address[sizeof((fa_peer *)0)->address];
    fa_key member_key, hold_key, given_key;
    int64_t lease, member_revision;
    uint64_t abstains_until, cut_off_until;

    /* loading.c */

    fa_run *run;      /* the service's, or NULL */
    uint64_t version; /* the run's newest */
    bool is_stale;    /* its files may differ from what etcd has, so it must be loaded again */
    bool is_behind;   /* it knows that what it has is not the cluster's newest */
    bool has_checked_options, has_tried_stale;

    /* claims.c: what the run's round has been told. */
    uint32_t generation;
    int64_t counted_to; /* a revision */
    uint64_t reopenings;
    fa_replica_share *shares;
    size_t share_count;

    fa_aggregate merged;      /* proposal.c */
    fa_shared_options shared; /* shared_options.c */

    /* Identities of versions, or zeros. */
    fa_digest held;     /* whose files are here, waiting to be published */
    fa_digest in_state; /* whose state the optimiser has */

    uint64_t backfilled_to; /* files.c: the oldest version that it has made sure of */
    size_t source;    /* files.c: the replica that served last, since one that is silent costs a lease */
    int64_t heard_to; /* evaluations.c: a revision */
    STAILQ_HEAD(fa_waiting_reports, fa_report) waiting_reports; /* reports.c: taken, but not yet answered */
    fa_admin_command *command; /* commands.c: taken, but not yet answered; or NULL */
    bool is_command_committed;
    atomic_bool is_draining;

    unsigned turn;  /* worker.c: the duty that is next */
    bool has_acted; /* the step is over, and the next one need not wait */

    /* follow.c and lead.c */
    int64_t followed_revision;
    uint64_t round_changed_at, seconded_at, retry_at;
    fa_error obstacle; /* what keeps a sealed round from being published, as far as this replica knows */

    /* The worker's monitor guards these, except what is atomic. */
    fa_error trouble; /* why it takes no updates, unless this is FA_OK */
    Fedagg__V1__Cluster *status;
    fa_queue first_models; /* of fa_model_request */
    bool is_ready, has_stopped;
    atomic_bool is_troubled, stopping, has_straggler;
};

/* ---- topology.c */

extern const fa_topology fa_cluster_topology;

/* ---- worker.c */

void *fa_cluster_worker_main(void *context);
/* For what no retry can mend: stops the daemon. Returns false. */
bool fa_cluster_worker_give_up(fa_cluster *self, const fa_error *why);
/* Turns clients away with this, or no longer if it is NULL. */
void fa_cluster_worker_set_trouble(fa_cluster *self, const fa_error *why);

/* ---- writes.c */

/* Ends the step. If the conditions hold, `revision` gets the changes', and the mirror has them; or else 0. */
bool fa_cluster_write(fa_cluster *self, const fa_etcd_transaction *transaction, int64_t *revision,
                      fa_error *err);

/* The message under a key that is not mirrored, to be freed by the caller. */
void *fa_cluster_read(fa_cluster *self, const char *key, const ProtobufCMessageDescriptor *type,
                      fa_error *err);

/* A change of the round's key, with whatever goes with it. */
typedef struct {
    Fedagg__Cluster__Round round;
    fa_etcd_condition conditions[6];
    fa_etcd_change changes[4];
    size_t condition_count, change_count;
    bool is_made; /* afterwards */
} fa_amendment;

/* Starts from the view's round, on condition that this is still so, and that this replica is still what it
 * is: a member, and perhaps the leader. */
void fa_amendment_begin(const fa_cluster *self, fa_amendment *amendment);
void fa_amendment_require(fa_amendment *amendment, const char *key, int64_t revision);
void fa_amendment_add(fa_amendment *amendment, fa_etcd_change change);
bool fa_amendment_make(fa_cluster *self, fa_amendment *amendment, fa_error *err);

/* Voids a replica's claims, and opens the round again. */
bool fa_cluster_discard(fa_cluster *self, const fa_replica_share *share, const char *reason, fa_error *err);

/* ---- membership.c */

/* Makes sure that the view has this replica as it is now. */
bool fa_membership_keep(fa_cluster *self, fa_error *err);
/* Once this succeeds, no earlier write of this replica's can still take effect, and the mirror has those that
 * did. */
bool fa_membership_renew(fa_cluster *self, fa_error *err);
bool fa_membership_is_leader(const fa_cluster *self);
bool fa_membership_campaign(fa_cluster *self, fa_error *err);
/* Whether it drains, while another does not. */
bool fa_membership_should_yield(const fa_cluster *self);
bool fa_membership_resign(fa_cluster *self, const char *reason, fa_error *err);
bool fa_membership_is_self(const fa_cluster *self, const char *id);
/* A replica whose sum has been discarded as FA_UNREACHABLE counts as cut off for a lease, and then until the
 * leader answers it. If it took those clients' updates again, the round might never close. */
#define FA_UNREACHABLE "unreachable"
void fa_membership_note_discard(fa_cluster *self);
bool fa_membership_is_cut_off(fa_cluster *self);

/* A call to it lasts while it is a member, and, if `is_for_this_round`, while the round's key stays as it is.
 */
typedef struct {
    fa_peer peer;
    fa_cluster *cluster;
    const fa_replica *replica;
    bool is_for_this_round;
} fa_contact;

const fa_peer *fa_contact_make(fa_contact *contact, fa_cluster *self, const fa_replica *replica,
                               bool is_for_this_round);

/* ---- claims.c */

typedef bool fa_claim_visitor(void *context, const Fedagg__Cluster__Claim *claim,
                              const fa_ledger_entry *entry, fa_error *err);

/* Visits the round's claims that count, in order. */
bool fa_claims_visit(const fa_cluster *self, fa_claim_visitor *visit, void *context, fa_error *err);
/* Tells the run of the claims before a revision that it has not heard of, or of all of them afresh. */
bool fa_claims_count(fa_cluster *self, int64_t before, fa_error *err);
bool fa_claims_recount(fa_cluster *self, fa_error *err);
/* Adds one if there is none. */
fa_replica_share *fa_claims_share(fa_cluster *self, const char *id, const char *address, fa_error *err);
uint64_t fa_claims_of(const fa_cluster *self, const char *id);

/* ---- commit.c */

/* Stores and claims a group of the updates that have been offered, if there are any. */
bool fa_commit_submitted(fa_cluster *self, fa_error *err);
/* Sends them all back, to be judged again. */
void fa_commit_return_submitted(fa_cluster *self);

/* ---- commands.c */

/* Takes the oldest order a step further. */
bool fa_cluster_apply_command(fa_cluster *self, fa_error *err);
void fa_cluster_refuse_commands(fa_cluster *self, const fa_error *why);
bool fa_cluster_copy_audit(fa_cluster *self, fa_error *err);

/* ---- reports.c and evaluations.c */

bool fa_reports_commit(fa_cluster *self, fa_error *err);
void fa_reports_turn_away(fa_cluster *self, const fa_error *why);
bool fa_cluster_follow_evaluations(fa_cluster *self, fa_error *err);
bool fa_cluster_conclude_evaluations(fa_cluster *self, fa_error *err); /* the leader's */

/* ---- follow.c and lead.c */

bool fa_follow(fa_cluster *self, fa_error *err);
bool fa_lead(fa_cluster *self, fa_error *err);

/* ---- shared_options.c */

/* Reads the options in the view's round. Call it before the rest, in each step. */
bool fa_shared_refresh(fa_cluster *self, fa_error *err);
/* Whether they have changed in a way that a loaded run cannot follow. */
bool fa_shared_needs_reload(const fa_cluster *self);
/* Gives the configuration for a run that is about to be loaded. No other run may be loaded. */
bool fa_shared_configure(fa_cluster *self, fa_run_options *config, fa_error *err);
/* Puts the view's options and controls in force in the loaded run. */
bool fa_shared_follow(fa_cluster *self, fa_error *err);
/* Brings what this start was given into etcd, once, which may end the step. It waits while the round is
 * sealed. It stops the daemon if those options conflict with the cluster's others. */
bool fa_shared_propose(fa_cluster *self, fa_error *err);
void fa_shared_clear(fa_shared_options *shared);

/* The cluster's options as this start would leave them, and the values for etcd that say so. */
typedef struct {
    json_t *options;
    fa_run_options config;
    Fedagg__Cluster__Rules rules;
    Fedagg__Cluster__Given given;
    bool is_news; /* this replica has not been started with these before */
} fa_proposal;

/* Clear it even after a failure. */
bool fa_proposal_make(const fa_cluster *self, fa_proposal *proposal, fa_error *err);
void fa_proposal_clear(fa_proposal *proposal);

/* ---- proposal.c, for the leader */

/* Merges the partial sums, builds and stages the next version, and puts it in the round's key as its offer.
 */
bool fa_cluster_propose_version(fa_cluster *self, fa_error *err);
/* The merged sums are kept for the next round, since fresh pages cost more than a merge. This frees them. */
void fa_cluster_free_merged_sums(fa_cluster *self);

/* ---- files.c */

/* Writes the round's ledger from its claims into STATE/offer. */
bool fa_files_write_ledger(const fa_cluster *self, uint64_t *size, fa_error *err);
/* These fetch the files that are not here already, for a version that is still to be installed. */
bool fa_files_fetch_ledger(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err);
bool fa_files_fetch_model(fa_cluster *self, const Fedagg__Cluster__Version *version, fa_error *err);
/* Fetches an older version straight into STATE/models, unless it is there. */
bool fa_files_fetch_kept(fa_cluster *self, uint64_t number, fa_error *err);
/* Fetches the versions that this replica would have kept if it had been a member at the time. */
void fa_files_backfill(fa_cluster *self);

/* ---- joining.c: brings the state directory into the cluster's run, and up to its newest version. */

bool fa_join_found(fa_cluster *self, fa_error *err);
bool fa_join_catch_up(fa_cluster *self, fa_error *err);

/* ---- loading.c */

/* Refuses clients with `why`, and returns once no update is between its offer and its answer. */
void fa_loading_quiesce(fa_cluster *self, const fa_error *why);
/* Ends the calls that use the run, and frees it. Calls are turned away until it is loaded again. */
bool fa_loading_unload(fa_cluster *self, fa_error *err);
/* The state directory must be at the view's newest version. */
bool fa_loading_load(fa_cluster *self, fa_error *err);
/* Loads whatever is there, if anything, only to serve downloads. */
void fa_loading_load_stale(fa_cluster *self);

/* ---- status.c */

void fa_status_refresh(fa_cluster *self);
/* For the topology's table. A replica is untroubled if it takes updates. It is ready even without etcd,
 * because it still serves downloads. It is needed while a member has yet to fetch the last version. */
bool fa_cluster_is_untroubled(void *context, fa_error *why_not);
bool fa_cluster_is_ready(void *context, fa_error *why_not);
bool fa_cluster_is_needed(void *context, uint64_t finished_for);
void fa_cluster_extend_status(void *context, Fedagg__V1__Status *status, fa_status_user *use,
                              void *use_context);
