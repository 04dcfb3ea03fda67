/* Decides which run is served, hands out its slot, and runs the worker that takes commands. */
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "server/aggregate/privacy/options.h"
#include "server/run/table/archive.h"
#include "server/run/table/internal.h"
#include "server/store/modes.h"

#define TOP_UP_INTERVAL FA_SECOND

/* ---- The catalog */

bool fa_run_table_commit(fa_run_table *table, fa_catalog *next, fa_error *err)
{
    fa_reserve_borrow(&table->host->reserve);
    bool saved = fa_catalog_save(next, table->home, err);
    if (saved) {
        pthread_mutex_lock(&table->lock);
        fa_catalog last = table->catalog;
        table->catalog = *next;
        *next = last;
        pthread_mutex_unlock(&table->lock);
    } else {
        fa_error ignored; /* the new file may have got its name before the failure */
        fa_catalog_save(&table->catalog, table->home, &ignored);
    }
    fa_reserve_return(&table->host->reserve);
    fa_catalog_clear(next);
    return saved;
}

bool fa_run_table_finish_delete(fa_run_table *table, fa_error *err)
{
    if (!*table->catalog.to_delete) {
        return true;
    }
    fa_catalog next = {0};
    if (!fa_archive_remove(table->home, table->catalog.to_delete, err) ||
        !fa_catalog_copy(&next, &table->catalog, err)) {
        return false;
    }
    *next.to_delete = '\0';
    return fa_run_table_commit(table, &next, err);
}

static bool copy_and_unlock(fa_run_table *table, const fa_run_entry *found, fa_run_entry *copy)
{
    if (found) {
        *copy = *found;
        copy->options = NULL;
    }
    pthread_mutex_unlock(&table->lock);
    return found != NULL;
}

bool fa_run_table_find_served(fa_run_table *table, fa_run_entry *copy)
{
    pthread_mutex_lock(&table->lock);
    return copy_and_unlock(table, fa_catalog_served(&table->catalog), copy);
}

bool fa_run_table_find_ended(fa_run_table *table, const char *run_id, fa_run_entry *copy)
{
    pthread_mutex_lock(&table->lock);
    const fa_catalog *catalog = &table->catalog;
    const fa_run_entry *found = NULL;
    for (size_t i = 0; *run_id && i + catalog->serves_last < catalog->count; i++) {
        found = strcmp(catalog->runs[i].id.text, run_id) == 0 ? &catalog->runs[i] : found;
    }
    return copy_and_unlock(table, found, copy);
}

bool fa_run_table_list(fa_run_table *table, fa_catalog *copy, fa_error *err)
{
    pthread_mutex_lock(&table->lock);
    bool ok = fa_catalog_copy(copy, &table->catalog, err);
    pthread_mutex_unlock(&table->lock);
    return ok;
}

/* ---- The run that is served */

/* A run's clients learn its id before it has a model, so that they cannot take the next run for it. */
static bool promise_id(fa_state *state, const fa_run_entry *entry, fa_error *err)
{
    if (state->has_run && strcmp(state->run_id.text, entry->id.text) != 0) {
        return fa_fail(err, FA_CORRUPT, "%s holds run %s, not run %s", state->root.text, state->run_id.text,
                       entry->id.text);
    }
    state->run_id = entry->id;
    state->is_id_promised = true;
    return true;
}

bool fa_run_table_serve(fa_run_table *table, const fa_run_entry *entry, fa_run_config *run_config,
                        const fa_model *model, fa_error *err)
{
    fa_run_slot *slot = &table->slot;
    if (!fa_slot_move(slot, run_config ? &run_config->config : table->host->daemon_config, err)) {
        fa_run_config_free(run_config);
        return false;
    }
    fa_run_config_free(table->run_config);
    table->run_config = run_config;
    slot->is_stopped = entry->is_stopped;
    slot->is_vacant = false;
    bool begun = false;
    bool ok = (!run_config || promise_id(&slot->state, entry, err)) &&
              fa_run_prepare(slot, model, &begun, err) && (!begun || fa_slot_load(slot, err));
    if (ok && fa_is_private(&slot->config->aggregate.privacy)) {
        table->host->has_been_private = true;
    }
    if (ok && !begun && !table->commands_refusal) {
        fa_log(FA_LOG_INFO, "there is no model yet: waiting for a client to supply one");
    }
    return ok;
}

void fa_run_table_resume(fa_run_table *table)
{
    fa_run_slot *slot = &table->slot;
    const fa_run_entry *entry = fa_catalog_served(&table->catalog);
    slot->is_vacant = !entry;
    if (!entry) {
        fa_slot_unlock_directory(slot);
        fa_log(FA_LOG_INFO, "there is no run: waiting for `fedagg run start`");
        return;
    }
    fa_error err;
    bool is_first = fa_is_first_run(entry->name);
    fa_log(FA_LOG_INFO, "serving run '%s'", entry->name);
    fa_run_config *run_config =
        is_first ? NULL : fa_run_config_restore(table->host->daemon_config, entry, &err);
    if ((!run_config && !is_first) || !fa_run_table_serve(table, entry, run_config, NULL, &err)) {
        fa_slot_break(slot, &err);
    }
}

/* ---- Holders */

static bool is_wanted(fa_run_table *table, const fa_run_slot *slot, fa_run_query query, fa_error *err)
{
    if (query.id && *query.id && !fa_slot_find_run(slot, query.id, err) && err->code == FA_WRONG_RUN) {
        return false;
    }
    fa_run_entry served;
    return !query.name || !*query.name ||
           (fa_run_table_find_served(table, &served) && strcmp(served.name, query.name) == 0) ||
           fa_fail(err, FA_WRONG_RUN, "this server is not serving a run '%.64s'", query.name);
}

fa_run_slot *fa_run_table_acquire(fa_run_table *table, fa_run_query query, fa_error *err)
{
    fa_run_slot *slot = &table->slot;
    if (!fa_slot_enter(slot, query.is_brief ? FA_SLOT_CLOSED : FA_SLOT_OPEN)) {
        fa_fail(err, FA_UNAVAILABLE, FA_RUN_IS_CHANGING);
        return NULL;
    }
    if (!is_wanted(table, slot, query, err)) {
        fa_slot_release(slot);
        return NULL;
    }
    return slot;
}

/* ---- Commands */

void fa_run_table_submit(fa_run_table *table, fa_table_command *command)
{
    fa_queue_push(&table->commands, command);
}

/* The reserve is topped up here, because a command may keep it locked while it waits for the disk. */
static uint64_t take_commands(void *context)
{
    fa_run_table *table = context;
    for (fa_table_command *command; (command = fa_queue_take(&table->commands));) {
        fa_error err;
        bool ok = table->host->stopping ? fa_fail(&err, FA_UNAVAILABLE, "the server is stopping")
                                        : fa_run_table_apply(table, command, &err);
        if (!ok && err.code == FA_IO) {
            err.code = FA_STORAGE_FAILED;
        }
        fa_job_answer(command->job, ok ? NULL : &err);
    }
    if (!table->host->stopping) {
        fa_reserve_top_up(&table->host->reserve);
    }
    return fa_now() + TOP_UP_INTERVAL;
}

/* ---- Start and stop */

/* A crash may have come between the end of a run and the erasure. */
static void erase_ended_rounds(const fa_run_table *table)
{
    const fa_catalog *catalog = &table->catalog;
    for (const fa_run_entry *entry = catalog->runs; entry < catalog->runs + catalog->count; entry++) {
        if (entry->is_stopped || entry != fa_catalog_served(catalog)) {
            fa_archive_erase_updates(table->home, entry->name);
        }
    }
}

static void make_files_private(const fa_run_table *table)
{
    fa_error err;
    bool ok = fa_modes_make_private(table->home, &err);
    for (size_t i = 0; i < table->catalog.count; i++) {
        const char *name = table->catalog.runs[i].name;
        fa_error later;
        if (!fa_is_first_run(name) &&
            !fa_modes_make_private(fa_run_directory(table->home, name).text, &later)) {
            ok = false;
            err = later;
        }
    }
    if (!ok) {
        fa_log(FA_LOG_WARNING, "%s; other users of this machine may be able to read clients' updates",
               err.message);
    }
}

static bool serve_at_start(fa_run_table *table, const fa_model *model, fa_error *err)
{
    fa_error trouble;
    if (!fa_run_table_finish_delete(table, &trouble)) {
        fa_log(FA_LOG_WARNING, "%s", trouble.message);
    }
    erase_ended_rounds(table);
    const fa_run_entry *entry = fa_catalog_served(&table->catalog);
    if (entry && fa_is_first_run(entry->name)) {
        return fa_run_table_serve(table, entry, NULL, model, err);
    }
    fa_run_table_resume(table);
    return true;
}

fa_run_table *fa_run_table_create(fa_host *host, fa_error *err)
{
    fa_run_table *table = calloc(1, sizeof *table);
    if (!table) {
        fa_fail_memory(err);
        return NULL;
    }
    table->host = host;
    table->home = host->daemon_config->state_dir;
    pthread_mutex_init(&table->lock, NULL);
    fa_worker_init(&table->worker);
    table->commands = FA_QUEUE_OF(fa_table_command, &table->worker);
    if (!fa_slot_init(&table->slot, host, err)) {
        fa_run_table_free(table);
        return NULL;
    }
    return table;
}

fa_run_slot *fa_run_table_cede(fa_run_table *table, const char *commands_refusal)
{
    table->commands_refusal = commands_refusal;
    return &table->slot;
}

bool fa_run_table_open(fa_run_table *table, const fa_model *model, fa_error *err)
{
    bool ok = fa_catalog_load(&table->catalog, table->home, err) &&
              (table->slot.not_loaded || serve_at_start(table, model, err));
    if (ok) {
        make_files_private(table);
    }
    return ok;
}

bool fa_run_table_start(fa_run_table *table, fa_error *err)
{
    return fa_worker_start(&table->worker, "fedagg-runs", take_commands, table, err);
}

void fa_run_table_stop(fa_run_table *table)
{
    if (table) {
        fa_worker_stop(&table->worker);
        fa_slot_drop_run(&table->slot);
    }
}

void fa_run_table_free(fa_run_table *table)
{
    if (!table) {
        return;
    }
    fa_slot_clear(&table->slot);
    fa_catalog_clear(&table->catalog);
    fa_run_config_free(table->run_config);
    free(table);
}
