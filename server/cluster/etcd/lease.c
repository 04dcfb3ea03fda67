/* A lease's life is cut into beats. It is renewed every other beat, each time by a call of its own. A renewal
 * that has no answer after one beat is left to run, and another goes to the next endpoint beside it, so a
 * silent member costs one beat, whatever the timeout of other calls. */
#include "server/cluster/etcd/lease.h"

#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/cluster/etcd/call.h"

enum {
    BEATS = 8,
    BEATS_TO_RENEW = 2,
    BEATS_OF_TRUST = 6,
    RENEWALS = BEATS + 2, /* each lasts at most a life */
};

static const uint64_t retry_delay = 20 * FA_MILLISECOND;
static const uint64_t long_ago = 1;
static const int64_t longest_life = 9000000000; /* seconds: etcd's own limit */

typedef struct {
    fa_etcd_call call;
    fa_lease *lease;
    int64_t id; /* which may since have been replaced */
} renewal;

struct fa_lease {
    fa_etcd *etcd;
    struct event *timer;
    /* 0 if there is no lease. A time, so that the state is right even after the process has been frozen. */
    _Atomic uint64_t trusted_until;

    int64_t id;
    uint64_t beat;
    uint64_t renewed_at; /* when the latest call that succeeded was sent */
    size_t tries;        /* since then */
    size_t failures;     /* of those */
    size_t endpoint;     /* of the last of those */
    fa_lease_state notified;
    renewal renewals[RENEWALS];
};

fa_lease_state fa_etcd_lease_state(fa_etcd *etcd)
{
    uint64_t until = etcd->lease->trusted_until;
    return until == 0 ? FA_LEASE_NONE : fa_now() < until ? FA_LEASE_ALIVE : FA_LEASE_DOUBTFUL;
}

static void set_trusted_until(fa_lease *lease, uint64_t trusted_until)
{
    /* A doubt that arose since the last beat may have been seen, and so listeners are told of its end too. */
    fa_lease_state before = fa_etcd_lease_state(lease->etcd);
    lease->trusted_until = trusted_until;
    fa_lease_state state = fa_etcd_lease_state(lease->etcd);
    if (state != lease->notified || state != before) {
        lease->notified = state;
        fa_etcd_notify(lease->etcd);
    }
}

static void drop(fa_lease *lease)
{
    lease->id = 0;
    event_del(lease->timer);
    set_trusted_until(lease, 0);
}

static void confirm(fa_lease *lease, uint64_t sent_at)
{
    uint64_t due = sent_at + BEATS_TO_RENEW * lease->beat;
    lease->renewed_at = sent_at;
    lease->tries = lease->failures = 0;
    fa_etcd_schedule(lease->timer, due - fa_min(due, fa_now()));
    set_trusted_until(lease, sent_at + BEATS_OF_TRUST * lease->beat);
}

static bool is_newer(const renewal *self)
{
    return self->id == self->lease->id && self->call.started_at > self->lease->renewed_at;
}

static bool take_renewal(void *context, const ProtobufCMessage *response, fa_error *err)
{
    (void)err;
    const renewal *self = context;
    fa_lease *lease = self->lease;
    if (!is_newer(self)) {
        return true;
    }
    if (((const Etcdserverpb__LeaseKeepAliveResponse *)response)->ttl <= 0) {
        drop(lease);
        return true;
    }
    if (lease->tries > 1) {
        fa_etcd_prefer(lease->etcd, self->call.endpoint);
    }
    confirm(lease, self->call.started_at);
    return true;
}

static void end_renewal(void *context, const fa_error *outcome)
{
    const renewal *self = context;
    fa_lease *lease = self->lease;
    if (outcome->code == FA_OK || !is_newer(self)) {
        return;
    }
    size_t count = lease->etcd->endpoints.count;
    if (++lease->failures > count) {
        set_trusted_until(lease, long_ago);
    } else if (outcome->code != FA_TIMEOUT) {
        fa_etcd_schedule(lease->timer, retry_delay);
    }
}

static void renew(fa_lease *lease, renewal *self)
{
    fa_etcd *etcd = lease->etcd;
    lease->endpoint = lease->tries++ == 0 ? etcd->current : fa_etcd_endpoint_after(etcd, lease->endpoint);
    *self = (renewal){
        {.etcd = etcd,
         .method = &fa_etcd_method_renew,
         .take = take_renewal,
         .end = end_renewal,
         .context = self},
        lease,
        lease->id,
    };
    Etcdserverpb__LeaseKeepAliveRequest request = ETCDSERVERPB__LEASE_KEEP_ALIVE_REQUEST__INIT;
    request.id = lease->id;
    fa_etcd_call_start(&self->call, lease->endpoint, &request.base, BEATS * lease->beat);
}

static void on_beat(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_lease *lease = context;
    if (lease->etcd->halt.code == FA_CORRUPT) {
        drop(lease);
        return;
    }
    set_trusted_until(lease, lease->trusted_until);
    fa_etcd_schedule(lease->timer, lease->beat);
    for (size_t i = 0; i < RENEWALS; i++) {
        if (!lease->renewals[i].call.rpc) {
            renew(lease, &lease->renewals[i]);
            return;
        }
    }
}

typedef struct {
    fa_lease *lease;
    uint64_t asked_at;
    int64_t id;
} grant;

static bool take_grant(void *context, const ProtobufCMessage *message, fa_error *err)
{
    grant *self = context;
    const Etcdserverpb__LeaseGrantResponse *response = (const Etcdserverpb__LeaseGrantResponse *)message;
    if (response->id == 0 || response->ttl <= 0 || response->ttl > longest_life) {
        return fa_fail(err, FA_UNAVAILABLE, "etcd granted a lease that makes no sense");
    }
    self->lease->id = self->id = response->id;
    self->lease->beat = (uint64_t)response->ttl * FA_SECOND / BEATS;
    confirm(self->lease, self->asked_at);
    return true;
}

bool fa_etcd_grant(fa_etcd *etcd, uint64_t duration, int64_t *lease, fa_error *err)
{
    Etcdserverpb__LeaseGrantRequest request = ETCDSERVERPB__LEASE_GRANT_REQUEST__INIT;
    request.ttl = (int64_t)fa_divide_up(duration, FA_SECOND);
    grant self = {etcd->lease, fa_now()};
    if (!fa_etcd_ask(etcd, &fa_etcd_method_grant, &request.base, take_grant, &self, err)) {
        return false;
    }
    *lease = self.id;
    return true;
}

typedef struct {
    fa_etcd_job job;
    fa_lease *lease;
    int64_t id;
} release;

static void stop_renewing(fa_etcd_job *job)
{
    const release *self = FA_OWNER(job, release, job);
    if (self->id == self->lease->id) {
        drop(self->lease);
    }
    fa_etcd_finish(self->lease->etcd, job);
}

bool fa_etcd_revoke(fa_etcd *etcd, int64_t lease, fa_error *err)
{
    /* First, so that it runs out if the call fails. */
    release self = {{.start = stop_renewing}, etcd->lease, lease};
    fa_etcd_run(etcd, &self.job);

    Etcdserverpb__LeaseRevokeRequest request = ETCDSERVERPB__LEASE_REVOKE_REQUEST__INIT;
    request.id = lease;
    fa_error failure;
    if (fa_etcd_ask(etcd, &fa_etcd_method_revoke, &request.base, NULL, NULL, &failure) ||
        failure.code == FA_NOT_FOUND) {
        return true;
    }
    *err = failure;
    return false;
}

fa_lease *fa_lease_create(fa_etcd *etcd)
{
    fa_lease *lease = calloc(1, sizeof *lease);
    if (lease) {
        lease->etcd = etcd;
        lease->timer = evtimer_new(etcd->loop, on_beat, lease);
    }
    if (lease && !lease->timer) {
        free(lease);
        return NULL;
    }
    return lease;
}

void fa_lease_free(fa_lease *lease)
{
    if (lease) {
        event_free(lease->timer);
        free(lease);
    }
}
