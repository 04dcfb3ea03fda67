/* What the daemon provides to the run and to the calls that it serves. It outlives them all, and stays at one
 * address while one run follows another. */
#pragma once

#include <stdatomic.h>

#include "core/log.h"
#include "kernels/factory.h"
#include "server/base/cost/meter.h"
#include "server/base/disk_workers.h"
#include "server/ingest/budget.h"
#include "server/round/cohort/roster.h"
#include "server/run/options/options.h"
#include "server/store/audit_log.h"
#include "server/store/state.h"

typedef struct {
    /* The run's. They change only in fa_host_move, on the main thread, while no call is using them. */
    const fa_run_options *config;
    fa_state state;
    fa_roster roster; /* of --roster */
    fa_budget *budget;
    struct fa_activity *activity; /* NULL if there is no HTTP port to show it */
    bool is_run_stopped;          /* by an admin, so it is loaded as one that has finished */

    /* The rest is the daemon's. */
    const fa_run_options *daemon_config;
    bool is_reset_done; /* --reset concerns the run as the start finds it, and no later loading of a run */
    fa_state home;      /* --state-dir itself, for the lock and for files that belong to no run */
    fa_reserve reserve;
    fa_audit_log audit;
    fa_factory *factory;
    fa_meter *meter;
    fa_workers *workers;
    const struct fa_topology *topology; /* standalone, unless the daemon sets another */
    void *topology_context;
    struct event_base *loop; /* the main thread's */

    fa_signal moved;   /* a round closed or opened, a place came free, or the daemon is stopping */
    fa_signal settled; /* any of those, or an update was stored or lost */
    atomic_bool stopping;

    atomic_bool failed;
    fa_error failure;
} fa_host;

/* Opens the state directory, creating it only if `create`, and makes the rest. Close it even if this fails.
 */
bool fa_host_open(fa_host *host, const fa_run_options *config, const fa_meter_options *meter, bool create,
                  fa_error *err);
void fa_host_close(fa_host *host);

/* Turns to the run in that configuration's directory, which must exist. After a failure the host still has
 * what it had. */
bool fa_host_move(fa_host *host, const fa_run_options *config, fa_error *err);

/* Gives up the lock on the run's directory, once no run is served from it. */
void fa_host_unlock_run(fa_host *host);

/* Whether the run's disk has that many bytes free. Only the main thread may call it. */
bool fa_host_has_free_space(const fa_host *host, uint64_t bytes, fa_error *why_not);

/* Reads any --roster, which must be enough for a round. */
bool fa_host_check_roster(const fa_run_options *config, fa_error *err);

/* Raises both signals. */
void fa_host_announce(fa_host *host);

/* Stops the daemon with that error, from any thread. The first failure is the one reported. */
void fa_host_fail(fa_host *host, const fa_error *err);
