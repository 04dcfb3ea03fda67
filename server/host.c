#include "server/host.h"

#include <event2/thread.h>
#include <inttypes.h>

#include "core/checked.h"

static bool choose_disk_budget(const fa_config *config, uint64_t *budget, fa_error *err)
{
    fa_space disk;
    if (!fa_fs_space(config->state_dir, &disk, err)) {
        return false;
    }
    /* A disk that is full now may have room later, and its own errors refuse updates meanwhile. */
    uint64_t least = fa_min(disk.size / 2, FA_GIB);
    *budget = config->disk_budget > 0 ? config->disk_budget : fa_max(disk.free / 2, least);
    return true;
}

static bool load_roster(fa_host *host, fa_error *err)
{
    const fa_config *config = host->config;
    const char *path = config->cohort.roster;
    return !path ||
           (fa_population_load(&host->population, path, err) &&
            (host->population.count >= config->min_clients ||
             fa_fail(
                 err, FA_INVALID,
                 "--roster %s has %zu distinct name%s, one to a line, but a round needs %" PRIu64 " clients",
                 path, host->population.count, host->population.count == 1 ? "" : "s", config->min_clients)));
}

bool fa_host_open(fa_host *host, const fa_config *config, bool create, fa_error *err)
{
    *host = (fa_host){.config = config, .state.lock = -1};
    fa_audit_log_init(&host->audit, config->state_dir);
    fa_signal_init(&host->moved);
    fa_signal_init(&host->settled);
    host->loop = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (!host->loop) {
        return fa_fail_errno(err, "cannot make an event loop");
    }
    host->meter = fa_meter_create(&config->meter, err);
    host->factory = host->meter ? fa_factory_create(config->kernel_backend, err) : NULL;
    fa_usage limit = {.memory = config->memory_budget};
    if (!host->factory || !load_roster(host, err) ||
        !fa_state_open(&host->state, config->state_dir, create, err) ||
        !choose_disk_budget(config, &limit.disk, err)) {
        return false;
    }
    host->budget = fa_budget_create(limit, err);
    host->workers = host->budget ? fa_workers_create(err) : NULL;
    return host->workers != NULL;
}

void fa_host_close(fa_host *host)
{
    fa_workers_free(host->workers);
    fa_budget_free(host->budget);
    fa_audit_log_close(&host->audit);
    fa_state_close(&host->state);
    fa_population_clear(&host->population);
    fa_factory_free(host->factory);
    fa_meter_free(host->meter);
    if (host->loop) {
        event_base_free(host->loop);
    }
}

void fa_host_announce(fa_host *host)
{
    fa_signal_raise(&host->moved);
    fa_signal_raise(&host->settled);
}

void fa_host_fail(fa_host *host, const fa_error *err)
{
    if (!atomic_exchange(&host->failed, true)) {
        host->failure = *err;
        event_base_loopexit(host->loop, NULL);
    }
}
