/* A claim is an update's record in etcd. The run counts every replica's claims, so that it can answer any
 * client for the whole cluster. commit.c makes the claims. Only the cluster worker calls these. */
#pragma once

#include "server/cluster/view.h"
#include "server/store/ledger.h"

/* The part of the current round's updates that one replica has. */
typedef struct {
    fa_digest_text id;
    char address[sizeof((fa_peer *)0)->address];
    uint64_t updates;
    uint64_t missing_since; /* When it was first seen to be away, or failed to answer the leader; or 0. */
} fa_replica_share;

typedef bool fa_claim_visitor(void *context, const Fedagg__Cluster__Claim *claim,
                              const fa_ledger_entry *entry, fa_error *err);

/* Visits the round's claims in order, except those that have been discarded. */
bool fa_claims_visit(const fa_cluster *self, fa_claim_visitor *visit, void *context, fa_error *err);
/* Tells the run of the claims before that revision which it has not counted yet, and of the
 * cohort's places. */
bool fa_claims_count(fa_cluster *self, int64_t before, fa_error *err);
/* Opens the run's round again, and counts all the claims afresh. */
bool fa_claims_recount(fa_cluster *self, fa_error *err);
/* Finds a replica's share, and adds an empty one if there is none. */
fa_replica_share *fa_claims_share(fa_cluster *self, const char *id, const char *address, fa_error *err);
uint64_t fa_claims_of(const fa_cluster *self, const char *id);

/* ---- commit.c */

/* Stores and claims one group of the submitted updates, if there are any. */
bool fa_commit_submitted(fa_cluster *self, fa_error *err);
/* Returns all the submitted updates to their calls, which submit them again. */
void fa_commit_return_submitted(fa_cluster *self);
