#include <string.h>

#include "core/clock.h"
#include "server/cluster/internal.h"

bool fa_membership_is_self(const fa_cluster *self, const char *id)
{
    return strcmp(id, self->replica_id.id.text) == 0;
}

static Fedagg__Cluster__Member describe(fa_cluster *self, fa_certificate *certificate)
{
    Fedagg__Cluster__Member member = FEDAGG__CLUSTER__MEMBER__INIT;
    member.address = self->address;
    member.draining = self->is_draining;
    member.finished = self->run && !self->is_stale && fa_run_summarize(self->run).finished;
    if (self->tls && fa_tls_own_certificate(self->tls, certificate)) {
        member.certificate = (ProtobufCBinaryData){sizeof certificate->sha256, certificate->sha256};
    }
    return member;
}

static bool put_member(fa_cluster *self, int64_t revision, fa_error *err)
{
    fa_certificate certificate;
    Fedagg__Cluster__Member member = describe(self, &certificate);
    fa_etcd_change put = {FA_ETCD_PUT, self->member_key.text, &member.base, self->lease};
    return fa_write_one(self, self->member_key.text, revision, put, &self->member_revision, err);
}

/* Each of this replica's writes is conditional on its key's revision, so putting the key fences them. */
bool fa_membership_renew(fa_cluster *self, fa_error *err)
{
    int64_t revision = self->member_revision;
    self->member_revision = 0;
    return put_member(self, revision, err) &&
           (self->member_revision > 0 || fa_fail(err, FA_UNAVAILABLE, "etcd has ended this replica's lease"));
}

/* The state directory's lock shows that whoever had this disk before has gone, unless the disk is a copy. */
static bool revoke_earlier_lease(fa_cluster *self, const fa_replica *earlier, fa_error *err)
{
    if (earlier->lease != self->lease && strcmp(earlier->member->address, self->address) != 0) {
        return fa_fail(err, FA_UNAVAILABLE,
                       "this state directory, or a copy of it, is still a member at %.200s; waiting for that "
                       "lease to end",
                       earlier->member->address);
    }
    self->has_acted = true;
    return fa_etcd_revoke(self->etcd, earlier->lease, err) &&
           fa_mirror_await(self->mirror, self->view.revision + 1, err);
}

static bool join(fa_cluster *self, fa_error *err)
{
    if (self->view.replica_count == FA_MAX_REPLICAS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a cluster can have %d replicas", FA_MAX_REPLICAS);
    }
    bool ok = fa_etcd_grant(self->etcd, self->options->lease, &self->lease, err) && put_member(self, 0, err);
    if (ok && self->member_revision > 0) {
        fa_log(FA_LOG_INFO, "joined cluster '%s' as %s", self->options->name, self->address);
    }
    return ok;
}

static bool is_up_to_date(fa_cluster *self, const fa_replica *listed)
{
    fa_certificate certificate;
    Fedagg__Cluster__Member member = describe(self, &certificate);
    ProtobufCBinaryData pinned = listed->member->certificate;
    return listed->revision == self->member_revision && !listed->member->draining == !member.draining &&
           !listed->member->finished == !member.finished && pinned.len == member.certificate.len &&
           (pinned.len == 0 || memcmp(pinned.data, member.certificate.data, pinned.len) == 0);
}

bool fa_membership_keep(fa_cluster *self, fa_error *err)
{
    const fa_replica *listed = fa_view_replica(&self->view, self->replica_id.id.text);
    if (!listed) {
        return join(self, err);
    }
    fa_lease_state state = fa_etcd_lease_state(self->etcd);
    if (listed->lease != self->lease || state == FA_LEASE_NONE) {
        return revoke_earlier_lease(self, listed, err);
    }
    if (state == FA_LEASE_DOUBTFUL) {
        return fa_fail(err, FA_UNAVAILABLE, "etcd has not renewed this replica's lease");
    }
    return is_up_to_date(self, listed) || put_member(self, listed->revision, err);
}

/* ---- The leader */

bool fa_membership_is_leader(const fa_cluster *self)
{
    return self->view.leader_revision > 0 && self->view.leader_lease == self->lease;
}

bool fa_membership_should_yield(const fa_cluster *self)
{
    for (size_t i = 0; self->is_draining && i < self->view.replica_count; i++) {
        if (!self->view.replicas[i].member->draining) {
            return true;
        }
    }
    return false;
}

bool fa_membership_campaign(fa_cluster *self, fa_error *err)
{
    if (self->view.leader_revision > 0 || fa_membership_should_yield(self) ||
        fa_now() < self->no_campaign_until) {
        return true;
    }
    fa_certificate certificate;
    Fedagg__Cluster__Member member = describe(self, &certificate);
    fa_etcd_change put = {FA_ETCD_PUT, FA_KEY_LEADER, &member.base, self->lease};
    int64_t revision;
    bool ok = fa_write_one(self, FA_KEY_LEADER, 0, put, &revision, err);
    if (ok && revision > 0) {
        fa_log(FA_LOG_INFO, "this replica is the leader");
        self->round_changed_at = fa_now();
    }
    return ok;
}

bool fa_membership_resign(fa_cluster *self, const char *reason, fa_error *err)
{
    fa_log(FA_LOG_WARNING, "giving up the lead: %s", reason);
    self->no_campaign_until = fa_now() + self->options->lease;
    fa_etcd_change removal = {FA_ETCD_DELETE, FA_KEY_LEADER};
    return fa_write_one(self, FA_KEY_LEADER, self->view.leader_revision, removal, NULL, err);
}

/* ---- Other members */

static bool is_wanted(void *context)
{
    const fa_member_call *call = context;
    fa_cluster *self = call->cluster;
    fa_error ignored;
    if (self->stopping || !fa_mirror_update(self->mirror, &ignored)) {
        return false;
    }
    const fa_etcd_item *member =
        fa_mirror_find(self->mirror, fa_key_in(FA_KEY_MEMBERS, call->replica->id.text).text);
    const fa_etcd_item *round = fa_mirror_find(self->mirror, FA_KEY_ROUND);
    return member && member->lease == call->replica->lease &&
           (!call->is_for_this_round || (round && round->modified == self->view.round_revision));
}

const fa_peer *fa_membership_call(fa_member_call *call, fa_cluster *self, const fa_replica *replica,
                                  bool is_for_this_round)
{
    self->has_acted = true; /* the mirror moves on during a call */
    *call = (fa_member_call){{.secret = self->view.run->secret,
                              .patience = self->options->lease,
                              .is_wanted = is_wanted,
                              .context = call},
                             self,
                             replica,
                             is_for_this_round};
    fa_peer *peer = &call->peer;
    snprintf(peer->address, sizeof peer->address, "%s", replica->member->address);
    peer->has_certificate = replica->member->certificate.len == sizeof peer->certificate;
    if (peer->has_certificate) {
        memcpy(peer->certificate, replica->member->certificate.data, sizeof peer->certificate);
    }
    return peer;
}

void fa_membership_note_discard(fa_cluster *self)
{
    const Fedagg__Cluster__Round *round = self->view.round;
    for (size_t i = 0; i < round->n_discards; i++) {
        if (fa_membership_is_self(self, round->discards[i]->replica)) {
            bool was_unreachable = strcmp(round->discards[i]->summary->reason, FA_UNREACHABLE) == 0;
            self->cut_off_until = was_unreachable ? fa_now() + self->options->lease : 0;
        }
    }
}

static bool answers(fa_cluster *self, const fa_replica *other)
{
    fa_member_call call;
    fa_error ignored;
    return fa_peer_ping(fa_membership_call(&call, self, other, true), &ignored);
}

bool fa_membership_reaches_another(fa_cluster *self)
{
    const fa_view *view = &self->view;
    for (const fa_replica *other = view->replicas; other < view->replicas + view->replica_count; other++) {
        if (!fa_membership_is_self(self, other->id.text) && answers(self, other)) {
            return true;
        }
    }
    return false;
}

static bool reaches_leader(fa_cluster *self)
{
    const fa_view *view = &self->view;
    for (const fa_replica *other = view->replicas; other < view->replicas + view->replica_count; other++) {
        if (other->lease == view->leader_lease && !fa_membership_is_leader(self)) {
            return answers(self, other);
        }
    }
    return true;
}

bool fa_membership_is_cut_off(fa_cluster *self)
{
    if (self->cut_off_until > 0 && fa_now() >= self->cut_off_until && !self->has_acted) {
        self->cut_off_until = reaches_leader(self) ? 0 : fa_now() + FA_SECOND;
    }
    return self->cut_off_until > 0;
}
