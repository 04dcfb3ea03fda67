#include "server/run/slot.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/base/queue.h"
#include "server/run/activity.h"
#include "server/run/journal/journal.h"
#include "server/store/roster_file.h"

/* Calls get this long to end by themselves. The clients of those that are cut off continue where they were.
 */
#define GRACE (200 * FA_MILLISECOND)

/* ---- The run's directory, roster and budget */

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
            (config->remembered.is_partial || roster->count >= config->aggregate.min_clients ||
             fa_fail(err, FA_INVALID,
                     "--roster %s has %zu distinct name%s, one to a line, but a round needs %" PRIu64
                     " clients",
                     path, roster->count, roster->count == 1 ? "" : "s", config->aggregate.min_clients)));
}

/* A stored run may have begun with a roster whose every line was a name, and must go on with those names. */
bool fa_slot_read_roster(const fa_run_options *config, fa_roster *roster, fa_error *err)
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

bool fa_slot_check_roster(const fa_run_options *config, fa_error *err)
{
    fa_roster roster = {0};
    bool ok = fa_slot_read_roster(config, &roster, err);
    fa_roster_clear(&roster);
    return ok;
}

static void release_parts(fa_run_slot *slot)
{
    fa_budget_free(slot->budget);
    fa_activity_free(slot->activity);
    fa_state_close(&slot->state);
    fa_roster_clear(&slot->roster);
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

void fa_slot_unlock_directory(fa_run_slot *slot)
{
    fa_lock_release(slot->state.lock);
    slot->state.lock = NULL;
}

bool fa_slot_move(fa_run_slot *slot, const fa_run_options *config, fa_error *err)
{
    fa_slot_unlock_directory(slot); /* it may be the same directory again */
    fa_run_slot next = {0};
    fa_usage limit = {.memory = config->memory_budget};
    bool ok = fa_slot_read_roster(config, &next.roster, err) &&
              open_state(slot->host, config->state_dir, &next.state, err) &&
              choose_disk_budget(config, &next.state, &limit.disk, err);
    next.activity = ok && config->keeps_activity ? fa_activity_create(err) : NULL;
    next.budget = ok && (next.activity || !config->keeps_activity) ? fa_budget_create(limit, err) : NULL;
    if (!next.budget) {
        release_parts(&next);
        return false;
    }
    if (config->header_overdraft > 0) {
        fa_budget_limit_overdraft(next.budget, config->header_overdraft);
    }
    release_parts(slot);
    slot->config = config;
    slot->state = next.state;
    slot->roster = next.roster;
    slot->budget = next.budget;
    slot->activity = next.activity;
    return true;
}

bool fa_slot_init(fa_run_slot *slot, fa_host *host, fa_error *err)
{
    *slot = (fa_run_slot){.host = host};
    fa_signal_init(&slot->moved);
    fa_signal_init(&slot->settled);
    fa_monitor_init(&slot->drained);
    return fa_slot_move(slot, host->daemon_config, err);
}

void fa_slot_clear(fa_run_slot *slot)
{
    fa_slot_drop_run(slot);
    release_parts(slot);
}

bool fa_slot_has_free_space(const fa_run_slot *slot, uint64_t bytes, fa_error *why_not)
{
    fa_space disk;
    /* A run's directory is gone once the run has been deleted, and then the slot has no lock on it. */
    const fa_state *state = slot->state.lock ? &slot->state : &slot->host->home;
    return fa_fs_space(state->root.text, &disk, why_not) &&
           (disk.free >= bytes ||
            fa_fail(why_not, FA_STORAGE_FAILED, "the disk is full: it has %s free, and the server needs %s",
                    fa_name_bytes(disk.free).text, fa_name_bytes(bytes).text));
}

/* ---- The run */

bool fa_slot_load(fa_run_slot *slot, fa_error *err)
{
    fa_run *run = fa_run_load(slot, err);
    if (!run || !fa_run_start(run, err)) {
        fa_run_free(run);
        return false;
    }
    slot->run = run;
    fa_slot_announce(slot);
    return true;
}

void fa_slot_break(fa_run_slot *slot, const fa_error *why)
{
    fa_log(FA_LOG_ERROR, "the run cannot be opened: %s; mend that and restart, or use `fedagg run stop`",
           why->message);
    slot->breakage = *why;
    slot->is_broken = true;
}

void fa_slot_drop_run(fa_run_slot *slot)
{
    fa_run_free(atomic_exchange(&slot->run, NULL));
    slot->has_supplier = slot->has_rival = slot->is_broken = false;
}

fa_run *fa_slot_find_run(const fa_run_slot *slot, const char *run_id, fa_error *err)
{
    if (slot->is_broken) {
        fa_fail(err, FA_UNAVAILABLE, "the server cannot open its run; its log says why");
        return NULL;
    }
    fa_run *run = slot->run;
    if (!run && *run_id && slot->not_loaded) {
        fa_fail(err, FA_UNAVAILABLE, "%s", slot->not_loaded);
        return NULL;
    }
    const char *served =
        run || (slot->state.is_id_promised && !slot->is_vacant) ? slot->state.run_id.text : "";
    if (*run_id && strcmp(run_id, served) != 0) {
        fa_fail(err, FA_WRONG_RUN, "this server has %s%s, not run %.64s; start again from its model",
                *served ? "run " : "a new run", served, run_id);
        return NULL;
    }
    if (!run) {
        fa_fail(err, FA_NO_MODEL, "%s",
                slot->is_vacant
                    ? "the server has no run; an admin can start one with `fedagg run start`"
                    : "the server has no model yet; a client must supply one, or start it with --model");
    }
    return run;
}

fa_run_summary fa_slot_summarize(const fa_run_slot *slot)
{
    fa_run *run = slot->run;
    return run ? fa_run_summarize(run)
               : (fa_run_summary){.rounds = slot->config->rounds,
                                  .clients_per_round = slot->config->aggregate.clients_per_round};
}

void fa_slot_announce(fa_run_slot *slot)
{
    fa_signal_raise(&slot->moved);
    fa_signal_raise(&slot->settled);
}

/* ---- Holders
 *
 * A holder adds itself to the count and then reads the phase. The closing thread sets the phase and then
 * reads the count. So at least one of them sees the other, and an open slot needs no lock. */

bool fa_slot_enter(fa_run_slot *slot, fa_slot_phase latest)
{
    slot->holders++;
    if (slot->phase > latest) {
        fa_slot_release(slot);
        return false;
    }
    return true;
}

void fa_slot_release(fa_run_slot *slot)
{
    if (slot && --slot->holders == 0 && slot->phase != FA_SLOT_OPEN) {
        fa_monitor_enter(&slot->drained);
        fa_monitor_leave_changed(&slot->drained);
    }
}

/* Returns false if there are still holders at the deadline. */
static bool await_holders(fa_run_slot *slot, uint64_t deadline)
{
    fa_monitor_enter(&slot->drained);
    bool is_held;
    while ((is_held = slot->holders > 0) && fa_now() < deadline) {
        fa_monitor_wait_until(&slot->drained, deadline);
    }
    fa_monitor_leave(&slot->drained);
    return !is_held;
}

void fa_slot_close(fa_run_slot *slot)
{
    slot->phase = FA_SLOT_CLOSED;
    fa_slot_announce(slot);
    if (!await_holders(slot, fa_now() + GRACE)) {
        slot->is_evicting = true;
        fa_signal_raise(&slot->host->interrupted);
        await_holders(slot, FA_NO_DEADLINE);
        slot->is_evicting = false;
    }
    slot->phase = FA_SLOT_CHANGING;
    await_holders(slot, FA_NO_DEADLINE); /* an HTTP request may have come in meanwhile */
}

void fa_slot_unload(fa_run_slot *slot)
{
    fa_slot_close(slot);
    fa_slot_drop_run(slot);
    slot->phase = FA_SLOT_CLOSED;
}

void fa_slot_reopen(fa_run_slot *slot)
{
    slot->phase = FA_SLOT_OPEN;
}
