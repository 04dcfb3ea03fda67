/* The inside of an fa_etcd: its thread, and how other threads have things done there. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "server/base/thread.h"
#include "server/cluster/etcd/endpoints.h"
#include "server/cluster/etcd/login.h"

/* Hears, on the loop, that the current endpoint or the lease's state has changed, or that all has halted. */
typedef struct fa_etcd_listener {
    LIST_ENTRY(fa_etcd_listener) link;
    void (*hear)(struct fa_etcd_listener *listener);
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
    fa_thread thread;
    struct fa_lease *lease;

    /* The loop's own. */
    fa_etcd_endpoints endpoints;
    fa_login login;
    size_t current;      /* the endpoint to try first */
    uint64_t cluster_id; /* 0 until one has answered */
    int64_t revision;    /* the highest that etcd has shown */
    fa_error halt;       /* why all calls fail from now on, or FA_OK */
    LIST_HEAD(, fa_etcd_listener) listeners;

    fa_monitor monitor; /* guards `jobs`, and their `done` */
    STAILQ_HEAD(, fa_etcd_job) jobs;
    atomic_bool interrupted, closing;
    struct event *mail; /* activated after a change to those three */
};

/* Has the job started on the loop, and waits until the loop has finished it. */
void fa_etcd_run(fa_etcd *etcd, fa_etcd_job *job);

/* The rest are for the loop. */
void fa_etcd_finish(fa_etcd *etcd, fa_etcd_job *job);
void fa_etcd_announce(fa_etcd *etcd);
void fa_etcd_halt(fa_etcd *etcd, const fa_error *why);
void fa_etcd_prefer(fa_etcd *etcd, size_t endpoint);
size_t fa_etcd_endpoint_after(const fa_etcd *etcd, size_t endpoint);
/* Sets a timer, in place of any earlier setting. */
void fa_etcd_schedule(struct event *timer, uint64_t delay);
