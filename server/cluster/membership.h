/* A replica is a member, and perhaps the leader, for as long as etcd keeps its lease. Only the cluster worker
 * calls these. */
#pragma once

#include "server/cluster/view.h"

/* Makes sure that etcd lists this replica as it is now. */
bool fa_membership_keep(fa_cluster *self, fa_error *err);
/* Once this succeeds, no earlier write by this replica can still take effect, and the mirror has those that
 * did. */
bool fa_membership_renew(fa_cluster *self, fa_error *err);
bool fa_membership_is_self(const fa_cluster *self, const char *id);

bool fa_membership_is_leader(const fa_cluster *self);
bool fa_membership_campaign(fa_cluster *self, fa_error *err);
/* Whether this replica is draining while another is not, so that it should not lead. */
bool fa_membership_should_yield(const fa_cluster *self);
bool fa_membership_resign(fa_cluster *self, const char *reason, fa_error *err);

/* A replica whose sum has been discarded as FA_UNREACHABLE counts as cut off for a lease, and then until the
 * leader answers it. If it took those clients' updates again, the round might never close. */
#define FA_UNREACHABLE "unreachable"
void fa_membership_note_discard(fa_cluster *self);
bool fa_membership_is_cut_off(fa_cluster *self);

typedef struct {
    fa_peer peer;
    fa_cluster *cluster;
    const fa_replica *replica;
    bool is_for_this_round;
} fa_member_call;

/* Prepares a call to another member, in `call`, and ends the step. The call is cancelled when that member
 * leaves, and also when the round's key changes if `is_for_this_round`. */
const fa_peer *fa_membership_call(fa_member_call *call, fa_cluster *self, const fa_replica *replica,
                                  bool is_for_this_round);
/* Whether any other member answers a ping. */
bool fa_membership_reaches_another(fa_cluster *self);
