/* Starts, stops and deletes runs, on the table's worker. Each command is checked, then audited, and then
 * committed in the catalog. The catalog marks a run for deletion before its first file is made or removed, so
 * the next start clears away whatever a crash leaves. */
#include <string.h>
#include <unistd.h>

#include "core/text.h"
#include "server/aggregate/privacy/options.h"
#include "server/run/table/archive.h"
#include "server/run/table/internal.h"

enum {
    LEAST_TO_RECORD = 16 << 10 /* of free disk, for an audit entry and a new runs.json */
};

static bool audit(fa_run_table *table, const fa_table_command *command, const char *action, fa_error *err)
{
    char detail[FA_AUDIT_DETAIL];
    snprintf(detail, sizeof detail, "%s", command->run.name);
    for (size_t i = 0; command->verb == FA_START_RUN && i < json_array_size(command->run.options); i++) {
        FA_APPEND(detail, " --%s", json_string_value(json_array_get(command->run.options, i)));
    }
    return fa_audit_record(&table->host->audit,
                           &(fa_admin_action){command->admin.text, command->run.id.text, action, detail},
                           err);
}

/* A daemon that was given no model has no first run until a client brings one. */
static bool awaits_first_model(const fa_run_table *table, const fa_run_entry *entry)
{
    const fa_run_slot *slot = &table->slot;
    return entry == fa_catalog_served(&table->catalog) && fa_is_first_run(entry->name) && !slot->run &&
           !slot->is_broken;
}

static bool is_under_way(const fa_run_table *table, const fa_run_entry *entry)
{
    if (entry != fa_catalog_served(&table->catalog) || awaits_first_model(table, entry)) {
        return false;
    }
    fa_run_summary progress = fa_slot_summarize(&table->slot);
    return table->slot.is_broken || (!entry->is_stopped && (!progress.finished || progress.evaluating));
}

static bool require_ended(const fa_run_table *table, const fa_run_entry *entry, fa_error *err)
{
    return !entry || !is_under_way(table, entry) ||
           fa_fail(err, FA_INVALID, "run '%s' %s; %send it with `fedagg run stop`", entry->name,
                   table->slot.is_broken ? "has failed" : "is under way",
                   table->slot.is_broken ? "" : "wait for it to finish, or ");
}

/* Records how the run ended, once it has no holders. For a broken run, it records whatever can still be
 * found. */
static bool note_end(const fa_run_table *table, fa_run_entry *entry, bool was_broken, fa_error *err)
{
    return fa_archive_describe(table->home, entry, err) || was_broken;
}

/* ---- Start */

static bool check_name_is_free(const fa_run_table *table, const char *name, fa_error *err)
{
    if (fa_is_first_run(name)) {
        return fa_fail(err, FA_BAD_NAME, "'%s' is the name of the run that `fedagg serve` begins", name);
    }
    if (fa_catalog_find(&table->catalog, name)) {
        return fa_fail(err, FA_BAD_NAME, "there is a run '%s' already; delete it, or choose another name",
                       name);
    }
    return table->catalog.count < FA_MAX_RUNS ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "the daemon keeps at most %d runs; delete some", FA_MAX_RUNS);
}

static bool check_takes_commands(const fa_run_table *table, fa_error *err)
{
    const char *refusal = table->commands_refusal;
    return !refusal || fa_fail(err, FA_UNSUPPORTED, "%s", refusal);
}

static bool review_start(const fa_run_table *table, fa_table_command *command, fa_error *err)
{
    const fa_run_entry *same = fa_catalog_find(&table->catalog, command->run.name);
    command->repeated = same && same->command_id != 0 && same->command_id == command->run.command_id;
    if (command->repeated) {
        command->run.id = same->id;
        return true;
    }
    return check_name_is_free(table, command->run.name, err) &&
           require_ended(table, fa_catalog_served(&table->catalog), err);
}

bool fa_run_table_review_start(fa_run_table *table, fa_table_command *command, fa_error *err)
{
    if (!fa_run_table_acquire(table, (fa_run_query){0}, err)) {
        return false;
    }
    pthread_mutex_lock(&table->lock);
    bool ok = check_takes_commands(table, err) && review_start(table, command, err);
    pthread_mutex_unlock(&table->lock);
    fa_slot_release(&table->slot);
    return ok;
}

static bool check_privacy(const fa_table_command *command, const fa_run_options *config, fa_error *err)
{
    return !fa_is_private(&config->aggregate.privacy) || !command->all_are_admins ||
           fa_fail(err, FA_INVALID,
                   "a private run keeps secrets from its clients, but this daemon takes every caller for an "
                   "admin; serve with --identities, or with --dp-noise");
}

static bool make_directory(fa_run_table *table, const fa_table_command *command, const fa_path *path,
                           fa_error *err)
{
    if (access(path->text, F_OK) == 0) {
        return fa_fail(err, FA_BAD_NAME, "%s is there already, and is no run of this daemon's", path->text);
    }
    fa_catalog next = {0};
    if (!audit(table, command, "start_run", err) || !fa_catalog_copy(&next, &table->catalog, err)) {
        return false;
    }
    memcpy(next.to_delete, command->run.name, sizeof next.to_delete);
    return fa_run_table_commit(table, &next, err) && fa_fs_make_directory(path->text, err);
}

/* Builds the catalog that will name the new run. The slot has been closed, but still has its run. */
static bool catalog_after_start(const fa_run_table *table, const fa_run_entry *entry, fa_catalog *next,
                                fa_error *err)
{
    const fa_run_entry *served = fa_catalog_served(&table->catalog);
    if (!require_ended(table, served, err) || !fa_catalog_copy(next, &table->catalog, err)) {
        return false;
    }
    if (served && awaits_first_model(table, served)) {
        fa_catalog_remove(next, fa_catalog_served(next));
    } else if (served && !note_end(table, fa_catalog_served(next), table->slot.is_broken, err)) {
        return false;
    }
    fa_catalog_append(next, entry);
    *next->to_delete = '\0';
    return true;
}

/* It takes ownership of `run_config`. */
static bool replace_run(fa_run_table *table, const fa_table_command *command, fa_run_config *run_config,
                        fa_error *err)
{
    fa_run_slot *slot = &table->slot;
    fa_catalog next = {0};
    fa_slot_close(slot);
    bool ok = catalog_after_start(table, &command->run, &next, err);
    fa_slot_drop_run(slot);
    if (!ok) {
        fa_run_config_free(run_config);
    }
    ok = ok && fa_run_table_serve(table, &command->run, run_config, command->model, err) &&
         fa_run_table_commit(table, &next, err);
    if (!ok) {
        fa_slot_drop_run(slot);
        fa_run_table_resume(table);
    } else if (table->catalog.count > 1) {
        fa_archive_erase_updates(table->home, table->catalog.runs[table->catalog.count - 2].name);
    }
    fa_catalog_clear(&next);
    fa_slot_reopen(slot);
    return ok;
}

static bool start(fa_run_table *table, fa_table_command *command, fa_error *err)
{
    if (!review_start(table, command, err) || command->repeated) {
        return command->repeated;
    }
    command->run.id = fa_digest_hex(fa_digest_random());
    fa_run_config *run_config =
        fa_run_config_create(table->host->daemon_config, command->run.name, command->run.options, err);
    bool ok = run_config && check_privacy(command, &run_config->config, err) &&
              fa_run_table_finish_delete(table, err) &&
              make_directory(table, command, &run_config->directory, err);
    if (!ok) {
        fa_run_config_free(run_config);
    }
    if (ok && replace_run(table, command, run_config, err)) {
        return true;
    }
    fa_log(FA_LOG_WARNING, "run '%s' did not start: %s", command->run.name, err->message);
    fa_error ignored; /* the next command or start tries again */
    fa_run_table_finish_delete(table, &ignored);
    return false;
}

/* ---- Stop and delete */

/* Finds the run that the command names, and copies its entry into the command. */
static const fa_run_entry *find(const fa_run_table *table, fa_table_command *command, fa_error *err)
{
    const char *name = command->run.name;
    const fa_run_entry *entry =
        *name ? fa_catalog_find(&table->catalog, name) : fa_catalog_served(&table->catalog);
    if (!entry || awaits_first_model(table, entry)) {
        fa_fail(err, FA_NOT_FOUND,
                *name ? "there is no run '%s'; see `fedagg run list`" : "no run is under way%s", name);
        return NULL;
    }
    command->run = *entry;
    command->run.options = NULL;
    fa_run *run = entry == fa_catalog_served(&table->catalog) ? table->slot.run : NULL;
    if (run) {
        command->run.id = table->slot.state.run_id;
        command->run.has_model = true;
        command->run.version = fa_run_summarize(run).version;
    }
    return entry;
}

/* A lower --rounds can finish a run in the middle of a round. Those updates count again if the run is
 * extended, so they are kept until it is stopped. */
static bool has_open_updates(const fa_run_table *table, const fa_run_entry *entry)
{
    return entry == fa_catalog_served(&table->catalog) && !entry->is_stopped &&
           fa_slot_summarize(&table->slot).accepted > 0;
}

/* Freeing the run publishes a round that has closed. The run is then loaded again, as one that has ended. */
static bool stop(fa_run_table *table, fa_table_command *command, fa_error *err)
{
    const fa_run_entry *entry = find(table, command, err);
    command->repeated = entry && !is_under_way(table, entry) && !has_open_updates(table, entry);
    if (!entry || command->repeated) {
        return command->repeated;
    }
    fa_catalog next = {0};
    if (!audit(table, command, "stop_run", err) || !fa_catalog_copy(&next, &table->catalog, err)) {
        return false;
    }
    fa_run_slot *slot = &table->slot;
    fa_slot_close(slot);
    bool was_broken = slot->is_broken;
    fa_slot_drop_run(slot);
    fa_run_entry *stopped = fa_catalog_served(&next);
    stopped->is_stopped = true;
    bool ok = note_end(table, stopped, was_broken, err);
    next.serves_last = stopped->has_model && !was_broken;
    command->run = *stopped;
    command->run.options = NULL;
    ok = ok && fa_run_table_commit(table, &next, err);
    fa_catalog_clear(&next);
    if (ok) {
        fa_archive_erase_updates(table->home, command->run.name);
    }
    fa_run_table_resume(table);
    fa_slot_reopen(slot);
    return ok;
}

/* A disk that was full when the daemon first started has no reserve, and then only the run's own files can
 * make room for the record of their deletion. If that record fails too, the same command completes the work.
 */
static bool make_room_to_delete(fa_run_table *table, const char *name, fa_error *err)
{
    fa_host *host = table->host;
    fa_reserve_borrow(&host->reserve);
    fa_space disk;
    bool is_full = fa_fs_space(table->home, &disk, err) && disk.free < LEAST_TO_RECORD;
    fa_reserve_return(&host->reserve);
    if (is_full) {
        fa_log(FA_LOG_WARNING,
               "the disk is full, so the files of run '%s' go before the deletion is recorded", name);
    }
    return !is_full || fa_archive_remove(table->home, name, err);
}

/* The run must not be loaded. */
static bool unlist(fa_run_table *table, const fa_table_command *command, fa_error *err)
{
    const char *name = command->run.name;
    fa_catalog next = {0};
    if (!make_room_to_delete(table, name, err) || !audit(table, command, "delete_run", err) ||
        !fa_catalog_copy(&next, &table->catalog, err)) {
        return false;
    }
    memcpy(next.to_delete, name, sizeof next.to_delete);
    fa_catalog_remove(&next, fa_catalog_find(&next, name));
    return fa_run_table_commit(table, &next, err);
}

static bool delete_run(fa_run_table *table, fa_table_command *command, fa_error *err)
{
    const fa_run_entry *entry = fa_run_table_finish_delete(table, err) ? find(table, command, err) : NULL;
    if (!entry || !require_ended(table, entry, err)) {
        return false;
    }
    if (entry != fa_catalog_served(&table->catalog)) {
        return unlist(table, command, err) && fa_run_table_finish_delete(table, err);
    }
    fa_slot_close(&table->slot);
    fa_slot_drop_run(&table->slot);
    fa_slot_unlock_directory(&table->slot);
    bool ok = unlist(table, command, err);
    fa_run_table_resume(table);
    fa_slot_reopen(&table->slot);
    return ok && fa_run_table_finish_delete(table, err);
}

bool fa_run_table_apply(fa_run_table *table, fa_table_command *command, fa_error *err)
{
    if (!check_takes_commands(table, err)) {
        return false;
    }
    switch (command->verb) {
    case FA_START_RUN:
        return start(table, command, err);
    case FA_STOP_RUN:
        return stop(table, command, err);
    default:
        return delete_run(table, command, err);
    }
}
