/* The host has what all of a daemon's runs and calls share: the state directory, the audit log, the kernels,
 * the disk workers and the main loop. What belongs to one run is in its slot (run/slot.h).
 *
 * The daemon owns the host, which outlives every run and call. Any thread may use it once it is open. */
#pragma once

#include <stdatomic.h>

#include "core/log.h"
#include "kernels/factory.h"
#include "server/base/cost/meter.h"
#include "server/base/disk_workers.h"
#include "server/base/signal.h"
#include "server/run/options/options.h"
#include "server/store/audit_log.h"
#include "server/store/state.h"

typedef struct {
    const fa_run_options *daemon_config;
    bool is_reset_done; /* --reset concerns the run as the start finds it, and no later loading of a run */
    fa_state home;      /* --state-dir itself, for the lock and for files that belong to no run */
    fa_reserve reserve;
    fa_audit_log audit;
    fa_factory *factory;
    fa_meter *meter;
    fa_disk_workers *workers;
    const struct fa_topology *topology; /* standalone, unless the daemon sets another */
    void *topology_context;
    struct event_base *loop; /* the main thread's */

    /* A private run has been served, so what the daemon has measured may be secret, whatever it serves later.
     */
    atomic_bool has_been_private;

    atomic_bool stopping;
    fa_signal interrupted; /* the daemon is stopping, or a slot is evicting its holders */

    atomic_bool failed;
    fa_error failure;
} fa_host;

/* Opens the state directory, creating it only if `create`, and makes the rest. Close it even if this fails.
 */
bool fa_host_open(fa_host *host, const fa_run_options *config, const fa_meter_options *meter, bool create,
                  fa_error *err);
void fa_host_close(fa_host *host);

/* Stops the daemon with that error, from any thread. The first failure is the one reported. */
void fa_host_fail(fa_host *host, const fa_error *err);
