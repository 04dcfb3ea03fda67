/* The inside of an fa_etcd, for the files of this folder. It has one thread, which runs an event loop and
 * makes every call. Other threads give that thread jobs, and wait until each is done. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "server/base/queue.h"
#include "server/cluster/etcd/endpoints.h"
#include "server/cluster/etcd/login.h"

/* Is told, on the loop, that the current endpoint or the lease's state has changed, or that all has halted.
 */
typedef struct fa_etcd_listener {
    LIST_ENTRY(fa_etcd_listener) link;
    void (*on_change)(struct fa_etcd_listener *listener);
} fa_etcd_listener;

/* Work for the loop, which another thread waits for. */
typedef struct fa_etcd_job {
    STAILQ_ENTRY(fa_etcd_job) link;
    void (*start)(struct fa_etcd_job *job);
    bool done;
} fa_etcd_job;

struct fa_etcd {
    char *prefix;
    uint64_t timeout;
    struct event_base *loop;
    struct fa_lease *lease;

    /* Only the loop's thread uses these fields. */
    fa_etcd_endpoints endpoints;
    fa_login login;
    size_t current;      /* the endpoint to try first */
    uint64_t cluster_id; /* 0 until one has answered */
    int64_t revision;    /* the highest that etcd has shown */
    fa_error halt;       /* why all calls fail from now on, or FA_OK */
    LIST_HEAD(, fa_etcd_listener) listeners;

    /* The thread sleeps in its event loop, not on the worker's monitor, so it is woken by activating `wake`.
     */
    fa_worker worker; /* its monitor also guards each job's `done` */
    fa_queue jobs;
    atomic_bool interrupted, closing;
    struct event *wake;
};

/* Has the job started on the loop, and waits until the loop has finished it. */
void fa_etcd_run(fa_etcd *etcd, fa_etcd_job *job);

/* Only the loop's thread may call the rest. */
void fa_etcd_finish(fa_etcd *etcd, fa_etcd_job *job);
void fa_etcd_notify(fa_etcd *etcd);
void fa_etcd_halt(fa_etcd *etcd, const fa_error *why);
void fa_etcd_prefer(fa_etcd *etcd, size_t endpoint);
size_t fa_etcd_endpoint_after(const fa_etcd *etcd, size_t endpoint);
/* Sets a timer, in place of any earlier setting. */
void fa_etcd_schedule(struct event *timer, uint64_t delay);
