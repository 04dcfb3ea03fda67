#include "server/run/host.h"

#include <event2/thread.h>
#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "server/run/activity.h"
#include "server/run/journal/journal.h"
#include "server/run/topology.h"
#include "server/store/roster_file.h"

static bool choose_disk_budget(const fa_run_options *config, const fa_state *state, uint64_t *budget,
                               fa_error *err)
{
    fa_space disk;
    if (!fa_journal_space(state, &disk, err)) {
        return false;
    }
    /* A disk that is full now may have room later, and its own errors refuse updates meanwhile. */
    uint64_t least = fa_min(disk.size / 2, FA_GIB);
    *budget = config->disk_budget > 0 ? config->disk_budget : fa_max(disk.free / 2, least);
    return true;
}

static bool read_roster(const fa_run_options *config, fa_roster_style style, fa_roster *roster, fa_error *err)
{
    const char *path = config->cohort.roster;
    return !path ||
           (fa_roster_load(roster, path, style, err) &&
            (roster->count >= config->aggregate.min_clients ||
             fa_fail(err, FA_INVALID,
                     "--roster %s has %zu distinct name%s, one to a line, but a round needs %" PRIu64
                     " clients",
                     path, roster->count, roster->count == 1 ? "" : "s", config->aggregate.min_clients)));
}

/* A stored run may have begun with a roster whose every line was a name, and must go on with those names. */
static bool load_roster(const fa_run_options *config, fa_roster *roster, fa_error *err)
{
    if (read_roster(config, FA_ROSTER_PARSED, roster, err)) {
        return true;
    }
    fa_roster_clear(roster);
    fa_error ignored;
    if (!config->remembered.is_lenient || err->code != FA_INVALID ||
        !read_roster(config, FA_ROSTER_VERBATIM, roster, &ignored)) {
        return false;
    }
    fa_log_limited(FA_LOG_WARNING, "%s; until then, each whole line is a name", err->message);
    return true;
}

bool fa_host_check_roster(const fa_run_options *config, fa_error *err)
{
    fa_roster roster = {0};
    bool ok = load_roster(config, &roster, err);
    fa_roster_clear(&roster);
    return ok;
}

static void release_run(fa_budget *budget, fa_state *state, fa_roster *roster)
{
    fa_budget_free(budget);
    fa_state_close(state);
    fa_roster_clear(roster);
}

/* The daemon has the lock on its own directory already. */
static bool open_state(const fa_host *host, const char *path, fa_state *state, fa_error *err)
{
    if (strcmp(path, host->home.root.text) == 0) {
        return fa_state_peek(state, path, err);
    }
    bool ok = fa_state_open(state, path, FA_LOCK_TO_WRITE, err);
    if (ok) {
        fa_lock_keep_file(state->lock);
    }
    return ok;
}

void fa_host_unlock_run(fa_host *host)
{
    fa_lock_release(host->state.lock);
    host->state.lock = NULL;
}

bool fa_host_move(fa_host *host, const fa_run_options *config, fa_error *err)
{
    fa_host_unlock_run(host); /* it may be the same directory again */
    fa_state state = {0};
    fa_roster roster = {0};
    fa_usage limit = {.memory = config->memory_budget};
    bool ok = load_roster(config, &roster, err) && open_state(host, config->state_dir, &state, err) &&
              choose_disk_budget(config, &state, &limit.disk, err);
    fa_activity *activity = ok && config->keeps_activity ? fa_activity_create(err) : NULL;
    fa_budget *budget = ok && (activity || !config->keeps_activity) ? fa_budget_create(limit, err) : NULL;
    if (!budget) {
        fa_activity_free(activity);
        release_run(NULL, &state, &roster);
        return false;
    }
    release_run(host->budget, &host->state, &host->roster);
    fa_activity_free(host->activity);
    host->activity = activity;
    host->config = config;
    host->state = state;
    host->roster = roster;
    host->budget = budget;
    return true;
}

bool fa_host_open(fa_host *host, const fa_run_options *config, const fa_meter_options *meter, bool create,
                  fa_error *err)
{
    *host = (fa_host){.config = config, .daemon_config = config, .topology = &fa_standalone};
    fa_reserve_init(&host->reserve);
    fa_audit_log_init(&host->audit, config->state_dir, &host->reserve);
    fa_signal_init(&host->moved);
    fa_signal_init(&host->settled);
    host->loop = evthread_use_pthreads() == 0 ? event_base_new() : NULL;
    if (!host->loop) {
        return fa_fail_errno(err, "cannot make an event loop");
    }
    host->meter = fa_meter_create(meter, err);
    host->factory = host->meter ? fa_factory_create(config->aggregate.kernel_backend, err) : NULL;
    bool ok =
        host->factory && fa_host_check_roster(config, err) &&
        (!create || fa_fs_make_directory(config->state_dir, err)) &&
        fa_state_open(&host->home, config->state_dir, create ? FA_LOCK_TO_WRITE : FA_LOCK_TO_READ, err) &&
        fa_host_move(host, config, err);
    host->workers = ok ? fa_workers_create(err) : NULL;
    return host->workers != NULL;
}

void fa_host_close(fa_host *host)
{
    fa_workers_free(host->workers);
    release_run(host->budget, &host->state, &host->roster);
    fa_activity_free(host->activity);
    fa_audit_log_close(&host->audit);
    fa_state_close(&host->home);
    fa_factory_free(host->factory);
    fa_meter_free(host->meter);
    if (host->loop) {
        event_base_free(host->loop);
    }
}

bool fa_host_has_free_space(const fa_host *host, uint64_t bytes, fa_error *why_not)
{
    fa_space disk;
    /* A run's directory is gone once the run has been deleted, and then the host has no lock on it. */
    const fa_state *state = host->state.lock ? &host->state : &host->home;
    return fa_fs_space(state->root.text, &disk, why_not) &&
           (disk.free >= bytes ||
            fa_fail(why_not, FA_STORAGE_FAILED, "the disk is full: it has %s free, and the server needs %s",
                    fa_name_bytes(disk.free).text, fa_name_bytes(bytes).text));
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
