/* A stream that says nothing may be idle, cut off, or on a member that has lost its quorum. So a probe, which
 * is a linearizable read, goes to the current endpoint several times in each timeout. The stream is opened
 * where a probe has succeeded, and moves when one succeeds elsewhere.
 *
 * It does not ask for fragments, so each message holds whole revisions. etcd takes time that is quadratic in
 * a fragment's events to cut it, and a revision too large for one message is cheaper to replace by a new
 * list. */
#include "server/cluster/etcd/watch.h"

#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/event.h"
#include "server/cluster/etcd/call.h"

enum {
    LARGEST_QUEUE = 16 << 20, /* bytes; past this the stream is closed until the queue has been taken */
    PROBES_A_TIMEOUT = 4,
};

static const uint64_t failover_delay = 5 * FA_MILLISECOND;
static const uint64_t retry_delay = 100 * FA_MILLISECOND; /* once every endpoint has failed */

struct fa_etcd_watch {
    fa_etcd *etcd;
    fa_etcd_range range;
    void (*wake)(void *context);
    void *context;

    /* Only the loop's thread uses these fields. */
    struct event *timer;
    fa_etcd_listener listener;
    fa_etcd_call probe, stream;
    int64_t revision;     /* all up to this has been queued */
    bool oversized;       /* that revision may be too large to take */
    size_t failures;      /* in a row */
    uint64_t answered_at; /* when it last was sure of etcd */
    bool listening, created;
    fa_etcd_job *closer; /* waits for the calls to end */

    fa_monitor monitor; /* guards the rest, which only the loop changes, but for taking the queue */
    fa_etcd_entries queue;
    size_t queued;
    bool lost, has_changed;
    fa_error failure;
};

static void notify_and_unlock(fa_etcd_watch *watch)
{
    watch->has_changed = true;
    fa_monitor_leave_changed(&watch->monitor);
    if (watch->wake) {
        watch->wake(watch->context);
    }
}

static void set_failure(fa_etcd_watch *watch, const fa_error *failure)
{
    fa_monitor_enter(&watch->monitor);
    bool has_changed = failure->code != watch->failure.code;
    watch->failure = *failure;
    if (has_changed) {
        notify_and_unlock(watch);
    } else {
        fa_monitor_leave(&watch->monitor);
    }
}

static void note_success(fa_etcd_watch *watch)
{
    watch->failures = 0;
    watch->answered_at = fa_now();
    set_failure(watch, &(fa_error){FA_OK});
}

/* One member's failure is not reported, if another takes over soon enough. */
static void note_failure(fa_etcd_watch *watch, size_t endpoint, const fa_error *why)
{
    fa_etcd *etcd = watch->etcd;
    bool all_tried = ++watch->failures > etcd->endpoints.count;
    if (all_tried || fa_now() - watch->answered_at > etcd->timeout) {
        set_failure(watch, why);
    }
    if (endpoint == etcd->current) {
        fa_etcd_prefer(etcd, fa_etcd_endpoint_after(etcd, endpoint));
    }
    fa_etcd_schedule(watch->timer, all_tried ? retry_delay : failover_delay);
}

static void mark_lost(fa_etcd_watch *watch)
{
    fa_monitor_enter(&watch->monitor);
    watch->lost = true;
    notify_and_unlock(watch);
}

static bool is_full(fa_etcd_watch *watch)
{
    fa_monitor_enter(&watch->monitor);
    bool full = watch->queued > LARGEST_QUEUE;
    fa_monitor_leave(&watch->monitor);
    return full;
}

/* Whether it is to do no more. The watch may be gone when this returns true. */
static bool has_ended(fa_etcd_watch *watch)
{
    if (watch->closer && !watch->probe.rpc && !watch->stream.rpc) {
        event_del(watch->timer);
        fa_etcd_finish(watch->etcd, watch->closer);
        return true;
    }
    return watch->closer || watch->etcd->halt.code != FA_OK;
}

/* ---- The stream */

static bool queue_events(fa_etcd_watch *watch, const Etcdserverpb__WatchResponse *response, fa_error *err)
{
    fa_etcd_entries changes = TAILQ_HEAD_INITIALIZER(changes);
    size_t size = 0;
    int64_t revision = watch->revision;
    for (size_t i = 0; i < response->n_events; i++) {
        const Mvccpb__KeyValue *pair = response->events[i]->kv;
        if (!pair || pair->mod_revision <= watch->revision) {
            continue;
        }
        if (!fa_etcd_entries_add(&changes, watch->etcd, pair, &size, err)) {
            fa_etcd_entries_clear(&changes);
            return false;
        }
        revision = pair->mod_revision;
    }
    watch->revision = revision;
    if (size > 0) {
        watch->oversized = false;
        fa_monitor_enter(&watch->monitor);
        TAILQ_CONCAT(&watch->queue, &changes, link);
        watch->queued += size;
        notify_and_unlock(watch);
    }
    return true;
}

static bool take_events(void *context, const ProtobufCMessage *message, fa_error *err)
{
    fa_etcd_watch *watch = context;
    const Etcdserverpb__WatchResponse *response = (const Etcdserverpb__WatchResponse *)message;
    if (response->compact_revision) {
        return fa_fail(err, FA_OUT_OF_RANGE, "the changes have been compacted");
    }
    if (response->canceled) {
        fa_error_set(err, FA_UNAVAILABLE, "it ended the watch: %s", response->cancel_reason);
        fa_etcd_call_explain(&watch->stream, err);
        return false;
    }
    if (response->created) {
        watch->created = true;
        note_success(watch);
    }
    return queue_events(watch, response, err) &&
           (!is_full(watch) || fa_fail(err, FA_CANCELLED, "the queue is full"));
}

static void end_stream(void *context, const fa_error *outcome)
{
    fa_etcd_watch *watch = context;
    watch->created = false;
    if (has_ended(watch)) {
        return;
    }
    if (outcome->code == FA_CANCELLED) {
        fa_etcd_schedule(watch->timer, 0);
    } else if (!fa_etcd_blames_endpoint(outcome)) {
        watch->oversized = outcome->code == FA_LIMIT_EXCEEDED;
        mark_lost(watch);
    } else {
        note_failure(watch, watch->stream.endpoint, outcome);
    }
}

static void open_stream(fa_etcd_watch *watch, size_t endpoint)
{
    Etcdserverpb__WatchCreateRequest create = ETCDSERVERPB__WATCH_CREATE_REQUEST__INIT;
    create.key = watch->range.first;
    create.range_end = watch->range.end;
    /* Some versions of etcd, when compacted at just the revision that a watch starts from, leave out its
     * deletions and say nothing. Starting one early makes that an error. */
    create.start_revision = watch->revision + watch->oversized;
    Etcdserverpb__WatchRequest request = ETCDSERVERPB__WATCH_REQUEST__INIT;
    request.create_request = &create;
    fa_etcd_call_start(&watch->stream, endpoint, &request.base, 0);
}

/* ---- The probe */

static void end_probe(void *context, const fa_error *outcome)
{
    fa_etcd_watch *watch = context;
    size_t endpoint = watch->probe.endpoint;
    if (has_ended(watch)) {
        return;
    }
    if (outcome->code == FA_CANCELLED) {
        fa_etcd_schedule(watch->timer, 0);
        return;
    }
    if (outcome->code != FA_OK) {
        note_failure(watch, endpoint, outcome);
        return;
    }
    fa_etcd_schedule(watch->timer, watch->etcd->timeout / PROBES_A_TIMEOUT);
    if (!watch->stream.rpc && !watch->lost && !is_full(watch)) {
        open_stream(watch, endpoint);
    } else if (watch->stream.rpc && watch->stream.endpoint != endpoint) {
        fa_etcd_call_cancel(&watch->stream);
    } else if (watch->created || !watch->stream.rpc) {
        note_success(watch);
    } else if (fa_now() - watch->stream.started_at > watch->etcd->timeout) {
        fa_etcd_call_cancel(&watch->stream);
        note_failure(watch, endpoint,
                     &(fa_error){FA_TIMEOUT, "etcd answers reads, but does not begin a watch"});
    }
}

static void send_probe(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_etcd_watch *watch = context;
    fa_etcd *etcd = watch->etcd;
    if (!watch->probe.rpc && !watch->closer && etcd->halt.code == FA_OK) {
        Etcdserverpb__RangeRequest request = ETCDSERVERPB__RANGE_REQUEST__INIT;
        request.key = watch->range.first;
        request.count_only = true;
        fa_etcd_call_start(&watch->probe, etcd->current, &request.base, etcd->timeout / 2);
    }
}

static void on_change(fa_etcd_listener *listener)
{
    fa_etcd_watch *watch = FA_OWNER(listener, fa_etcd_watch, listener);
    const fa_etcd *etcd = watch->etcd;
    if (etcd->halt.code != FA_OK) {
        fa_etcd_call_cancel(&watch->probe);
        fa_etcd_call_cancel(&watch->stream);
        set_failure(watch, &etcd->halt);
    } else if (watch->probe.endpoint != etcd->current) {
        fa_etcd_call_cancel(&watch->probe);
        fa_etcd_schedule(watch->timer, 0);
    }
    fa_monitor_enter(&watch->monitor);
    notify_and_unlock(watch);
}

/* ---- The owner's side */

typedef struct {
    fa_etcd_job job;
    fa_etcd_watch *watch;
    int64_t revision;
    const fa_error *failure;
} command;

static void restart(fa_etcd_job *job)
{
    const command *self = FA_OWNER(job, command, job);
    fa_etcd_watch *watch = self->watch;
    fa_etcd *etcd = watch->etcd;
    if (!watch->listening) {
        watch->listening = true;
        LIST_INSERT_HEAD(&etcd->listeners, &watch->listener, link);
    }
    fa_etcd_call_cancel(&watch->stream);
    watch->revision = self->revision;
    watch->answered_at = fa_now();
    fa_monitor_enter(&watch->monitor);
    fa_etcd_entries_clear(&watch->queue);
    watch->queued = 0;
    watch->lost = self->revision == 0;
    watch->failure = etcd->halt.code != FA_OK ? etcd->halt : *self->failure;
    fa_monitor_leave(&watch->monitor);
    fa_etcd_schedule(watch->timer, watch->lost ? retry_delay : 0);
    fa_etcd_finish(etcd, job);
}

void fa_etcd_watch_follow(fa_etcd_watch *watch, int64_t revision)
{
    command self = {{.start = restart}, watch, revision, &(fa_error){FA_OK}};
    fa_etcd_run(watch->etcd, &self.job);
}

void fa_etcd_watch_give_up(fa_etcd_watch *watch, const fa_error *why)
{
    command self = {{.start = restart}, watch, 0, why};
    fa_etcd_run(watch->etcd, &self.job);
}

bool fa_etcd_watch_take(fa_etcd_watch *watch, fa_etcd_entries *changes, bool *lost, fa_error *err)
{
    fa_monitor_enter(&watch->monitor);
    bool was_full = watch->queued > LARGEST_QUEUE;
    TAILQ_CONCAT(changes, &watch->queue, link);
    watch->queued = 0;
    watch->has_changed = false;
    *lost = watch->lost;
    bool ok = watch->failure.code == FA_OK;
    if (!ok) {
        *err = watch->failure;
    }
    fa_monitor_leave(&watch->monitor);
    if (was_full) {
        event_active(watch->timer, EV_TIMEOUT, 0);
    }
    return ok;
}

void fa_etcd_watch_wait(fa_etcd_watch *watch, uint64_t deadline)
{
    fa_monitor_enter(&watch->monitor);
    if (!watch->has_changed) {
        fa_monitor_wait_until(&watch->monitor, deadline);
    }
    fa_monitor_leave(&watch->monitor);
}

fa_etcd_watch *fa_etcd_watch_open(fa_etcd *etcd, const char *start, void (*wake)(void *context),
                                  void *context, fa_error *err)
{
    fa_etcd_watch *watch = malloc(sizeof *watch);
    if (!watch) {
        fa_fail_memory(err);
        return NULL;
    }
    *watch = (fa_etcd_watch){
        .etcd = etcd,
        .wake = wake,
        .context = context,
        .timer = evtimer_new(etcd->loop, send_probe, watch),
        .listener = {.on_change = on_change},
        .probe = {etcd, &fa_etcd_method_range, NULL, end_probe, watch},
        .stream = {etcd, &fa_etcd_method_watch, take_events, end_stream, watch},
        .queue = TAILQ_HEAD_INITIALIZER(watch->queue),
        .lost = true,
    };
    fa_monitor_init(&watch->monitor);
    if (!(watch->timer || fa_fail_memory(err)) || !fa_etcd_range_init(&watch->range, etcd, start, err)) {
        fa_etcd_watch_close(watch);
        return NULL;
    }
    return watch;
}

static void stop(fa_etcd_job *job)
{
    fa_etcd_watch *watch = FA_OWNER(job, command, job)->watch;
    LIST_REMOVE(&watch->listener, link);
    watch->closer = job;
    fa_etcd_call_cancel(&watch->probe);
    fa_etcd_call_cancel(&watch->stream);
    has_ended(watch);
}

void fa_etcd_watch_close(fa_etcd_watch *watch)
{
    if (!watch) {
        return;
    }
    if (watch->listening) {
        command self = {{.start = stop}, watch};
        fa_etcd_run(watch->etcd, &self.job);
    }
    fa_event_free(watch->timer);
    fa_etcd_entries_clear(&watch->queue);
    fa_etcd_range_clear(&watch->range);
    free(watch);
}
