#include "server/run/host.h"

#include <event2/thread.h>

#include "rpc/event.h"
#include "server/run/topology.h"

bool fa_host_open(fa_host *host, const fa_run_options *config, const fa_meter_options *meter, bool create,
                  fa_error *err)
{
    *host = (fa_host){.daemon_config = config, .topology = &fa_standalone};
    fa_reserve_init(&host->reserve);
    fa_audit_log_init(&host->audit, config->state_dir, &host->reserve);
    fa_signal_init(&host->interrupted);
    host->loop = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (!host->loop) {
        return fa_fail_errno(err, "cannot make an event loop");
    }
    host->meter = fa_meter_create(meter, err);
    host->factory = host->meter ? fa_factory_create(config->aggregate.kernel_backend, err) : NULL;
    bool ok = host->factory && (!create || fa_fs_make_directory(config->state_dir, err)) &&
              fa_state_open(&host->home, config->state_dir, create ? FA_LOCK_TO_WRITE : FA_LOCK_TO_READ, err);
    host->workers = ok ? fa_disk_workers_create(err) : NULL;
    return host->workers != NULL;
}

void fa_host_close(fa_host *host)
{
    fa_disk_workers_free(host->workers);
    fa_audit_log_close(&host->audit);
    fa_state_close(&host->home);
    fa_factory_free(host->factory);
    fa_meter_free(host->meter);
    fa_event_base_free(host->loop);
}

void fa_host_fail(fa_host *host, const fa_error *err)
{
    if (!atomic_exchange(&host->failed, true)) {
        host->failure = *err;
        event_base_loopexit(host->loop, NULL);
    }
}
