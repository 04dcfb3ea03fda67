#include "server/cluster/etcd/client.h"

#include <event2/thread.h>
#include <stdlib.h>
#include <string.h>

#include "rpc/event.h"
#include "server/api/access/secret.h"
#include "server/cluster/etcd/lease.h"

void fa_etcd_run(fa_etcd *etcd, fa_etcd_job *job)
{
    job->done = false;
    fa_monitor_enter(&etcd->worker.monitor);
    fa_queue_push_locked(&etcd->jobs, job);
    event_active(etcd->wake, 0, 0);
    while (!job->done) {
        fa_monitor_wait(&etcd->worker.monitor);
    }
    fa_monitor_leave(&etcd->worker.monitor);
}

void fa_etcd_finish(fa_etcd *etcd, fa_etcd_job *job)
{
    fa_monitor_set(&etcd->worker.monitor, &job->done);
}

void fa_etcd_notify(fa_etcd *etcd)
{
    fa_etcd_listener *listener;
    LIST_FOREACH (listener, &etcd->listeners, link) {
        listener->on_change(listener);
    }
}

void fa_etcd_halt(fa_etcd *etcd, const fa_error *why)
{
    if (etcd->halt.code == FA_OK) {
        etcd->halt = *why;
        fa_etcd_notify(etcd);
    }
}

void fa_etcd_prefer(fa_etcd *etcd, size_t endpoint)
{
    if (endpoint != etcd->current) {
        etcd->current = endpoint;
        fa_etcd_notify(etcd);
    }
}

size_t fa_etcd_endpoint_after(const fa_etcd *etcd, size_t endpoint)
{
    return (endpoint + 1) % etcd->endpoints.count;
}

void fa_etcd_schedule(struct event *timer, uint64_t delay)
{
    if (!fa_event_add_after(timer, delay)) {
        event_active(timer, EV_TIMEOUT, 0); /* early is better than never */
    }
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    fa_etcd *etcd = context;
    bool closing = etcd->closing;
    for (;;) {
        fa_etcd_job *job = fa_queue_take(&etcd->jobs);
        if (etcd->interrupted) {
            fa_etcd_halt(etcd, &(fa_error){FA_CANCELLED, "calls to etcd have been stopped"});
        }
        if (!job) {
            break;
        }
        job->start(job);
    }
    if (closing) {
        event_base_loopbreak(etcd->loop);
    }
}

static void *run_loop(void *context)
{
    const fa_etcd *etcd = context;
    event_base_loop(etcd->loop, EVLOOP_NO_EXIT_ON_EMPTY);
    return NULL;
}

static bool set_up(fa_etcd *etcd, const fa_etcd_options *options, fa_error *err)
{
    etcd->timeout = options->timeout;
    etcd->prefix = strdup(options->prefix ? options->prefix : "");
    etcd->loop = etcd->prefix && evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    etcd->wake = etcd->loop ? event_new(etcd->loop, -1, 0, on_wake, etcd) : NULL;
    etcd->lease = etcd->wake ? fa_lease_create(etcd) : NULL;
    return (etcd->lease || fa_fail_errno(err, "cannot make an event loop for etcd")) &&
           fa_etcd_endpoints_read(&etcd->endpoints, options, err) &&
           fa_login_init(&etcd->login, options, err) &&
           fa_etcd_endpoints_attach(&etcd->endpoints, etcd->loop, etcd->timeout, err) &&
           fa_thread_start(&etcd->worker.thread, "fedagg-etcd", run_loop, etcd, err);
}

fa_etcd *fa_etcd_open(const fa_etcd_options *options, fa_error *err)
{
    fa_etcd *etcd = calloc(1, sizeof *etcd);
    if (!etcd) {
        fa_fail_memory(err);
        return NULL;
    }
    fa_worker_init(&etcd->worker);
    etcd->jobs = FA_QUEUE_OF(fa_etcd_job, &etcd->worker);
    if (!set_up(etcd, options, err)) {
        fa_etcd_close(etcd);
        return NULL;
    }
    return etcd;
}

bool fa_etcd_check(const fa_etcd_options *options, fa_error *err)
{
    fa_etcd_endpoints endpoints = {0};
    fa_login login = {0};
    bool ok = fa_etcd_endpoints_read(&endpoints, options, err) && fa_login_init(&login, options, err);
    fa_etcd_endpoints_clear(&endpoints);
    return ok;
}

void fa_etcd_interrupt(fa_etcd *etcd)
{
    etcd->interrupted = true;
    event_active(etcd->wake, 0, 0);
}

void fa_etcd_close(fa_etcd *etcd)
{
    if (!etcd) {
        return;
    }
    if (etcd->worker.thread.started) {
        etcd->interrupted = true;
        etcd->closing = true;
        event_active(etcd->wake, 0, 0);
        fa_thread_join(&etcd->worker.thread);
    }
    fa_etcd_endpoints_clear(&etcd->endpoints);
    fa_secret_free(etcd->login.token);
    fa_lease_free(etcd->lease);
    fa_event_free(etcd->wake);
    fa_event_base_free(etcd->loop);
    free(etcd->prefix);
    free(etcd);
}
