/* A cohort's places and a held round's release, shared through etcd.
 *
 *     any replica: requests --> the leader: decides --> places and answers --> every replica's run: a copy
 *
 * Only the leader has a cohort that decides, so all clients wait in one line. A decision counts once etcd has
 * it. The cluster worker calls all of these, except where a comment says otherwise. */
#pragma once

#include "server/cluster/view.h"
#include "server/run/operations.h"

/* ---- places.c: every replica copies the decisions to its run */

/* Call it within fa_run_count_updates, after the claims. If `afresh`, the run forgets its copy first. */
bool fa_places_follow(fa_cluster *self, bool afresh, fa_error *err);

/* ---- place_requests.c: every replica passes its clients' requests on to the leader */

enum {
    FA_MOST_REQUESTS = 1 << 16, /* that one replica keeps */
    FA_REQUESTS_IN_BATCH = 1024,
};

/* The cluster worker's monitor guards these. Each request is in the map and in one of the lists. */
typedef struct {
    fa_map by_key;
    TAILQ_HEAD(fa_request_list, fa_kept_request) queued, sent, denied;
    int64_t sent_at, vacated_at; /* Revisions. */
} fa_place_requests;

void fa_place_requests_init(fa_place_requests *requests);
void fa_place_requests_clear(fa_place_requests *requests);
/* The topology's `request_place`, which event loops call. */
uint64_t fa_cluster_request_place(fa_run *run, fa_cohort *copy, const fa_place_request *request,
                                  fa_error *err);
/* Takes in the leader's answers, and sends the next batch of requests, which ends the step. */
bool fa_place_requests_exchange(fa_cluster *self, fa_error *err);
/* Forgets the denials of clients that stay on their calls, because a place came free at that revision. */
void fa_place_requests_note_vacancy(fa_cluster *self, int64_t revision);

/* ---- decider.c: the leader decides */

typedef struct fa_decider fa_decider;

/* Makes the decisions that are due, and commits one transaction of them. Other replicas do nothing here. */
bool fa_decider_step(fa_cluster *self, fa_error *err);
/* Call it before the run is freed. It forgets the line. */
void fa_decider_drop(fa_cluster *self);

/* ---- releases.c: any replica takes an admin's release */

/* Takes the oldest release one step further. */
bool fa_releases_commit(fa_cluster *self, fa_error *err);
void fa_releases_refuse(fa_cluster *self, const fa_error *why);
/* Fails if the round has been released to fewer clients than that. */
bool fa_releases_check_quorum(const fa_cluster *self, uint64_t min_clients, fa_error *err);
