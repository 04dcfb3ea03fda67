/* Which run is served, and the queue of orders. */
#include <stdlib.h>
#include <string.h>

#include "server/aggregate/privacy/options.h"
#include "server/run/table/archive.h"
#include "server/run/table/internal.h"
#include "server/store/modes.h"

/* ---- The catalog */

bool fa_run_table_commit(fa_run_table *run_table, fa_catalog *next, fa_error *err)
{
    fa_reserve_borrow(&run_table->service->host->reserve);
    bool saved = fa_catalog_save(next, run_table->home, err);
    if (saved) {
        pthread_mutex_lock(&run_table->lock);
        fa_catalog last = run_table->catalog;
        run_table->catalog = *next;
        *next = last;
        pthread_mutex_unlock(&run_table->lock);
    } else {
        fa_error ignored; /* the new file may have got its name before the failure */
        fa_catalog_save(&run_table->catalog, run_table->home, &ignored);
    }
    fa_reserve_return(&run_table->service->host->reserve);
    fa_catalog_clear(next);
    return saved;
}

bool fa_run_table_finish_delete(fa_run_table *run_table, fa_error *err)
{
    if (!*run_table->catalog.to_delete) {
        return true;
    }
    fa_catalog next = {0};
    if (!fa_archive_remove(run_table->home, run_table->catalog.to_delete, err) ||
        !fa_catalog_copy(&next, &run_table->catalog, err)) {
        return false;
    }
    *next.to_delete = '\0';
    return fa_run_table_commit(run_table, &next, err);
}

static bool copy_and_unlock(fa_run_table *run_table, const fa_run_entry *found, fa_run_entry *copy)
{
    if (found) {
        *copy = *found;
        copy->options = NULL;
    }
    pthread_mutex_unlock(&run_table->lock);
    return found != NULL;
}

bool fa_run_table_find_served(fa_run_table *run_table, fa_run_entry *copy)
{
    pthread_mutex_lock(&run_table->lock);
    return copy_and_unlock(run_table, fa_catalog_served(&run_table->catalog), copy);
}

bool fa_run_table_find_ended(fa_run_table *run_table, const char *run_id, fa_run_entry *copy)
{
    pthread_mutex_lock(&run_table->lock);
    const fa_catalog *catalog = &run_table->catalog;
    const fa_run_entry *found = NULL;
    for (size_t i = 0; *run_id && i + catalog->serves_last < catalog->count; i++) {
        found = strcmp(catalog->runs[i].id.text, run_id) == 0 ? &catalog->runs[i] : found;
    }
    return copy_and_unlock(run_table, found, copy);
}

bool fa_run_table_list(fa_run_table *run_table, fa_catalog *copy, fa_error *err)
{
    pthread_mutex_lock(&run_table->lock);
    bool ok = fa_catalog_copy(copy, &run_table->catalog, err);
    pthread_mutex_unlock(&run_table->lock);
    return ok;
}

/* ---- The run that is served */

/* Its clients learn its id before it has a model, so that they cannot take the next run for it. */
static bool promise_id(fa_state *state, const fa_run_entry *listing, fa_error *err)
{
    if (state->has_run && strcmp(state->run_id.text, listing->id.text) != 0) {
        return fa_fail(err, FA_CORRUPT, "%s holds run %s, not run %s", state->root.text, state->run_id.text,
                       listing->id.text);
    }
    state->run_id = listing->id;
    state->is_id_promised = true;
    return true;
}

bool fa_run_table_serve(fa_run_table *run_table, const fa_run_entry *listing, fa_run_config *setup,
                        const fa_model *model, fa_error *err)
{
    fa_service *service = run_table->service;
    fa_host *host = service->host;
    if (!fa_host_move(host, setup ? &setup->config : host->daemon_config, err)) {
        fa_run_config_free(setup);
        return false;
    }
    fa_run_config_free(run_table->setup);
    run_table->setup = setup;
    host->is_run_stopped = listing->is_stopped;
    service->is_vacant = false;
    bool begun = false;
    bool ok = (!setup || promise_id(&host->state, listing, err)) &&
              fa_run_prepare(host, model, &begun, err) && (!begun || fa_service_start_run(service, err));
    service->has_been_private |= ok && fa_is_private(&host->config->aggregate.privacy);
    if (ok && !begun && !service->topology->run_commands_refusal) {
        fa_log(FA_LOG_INFO, "there is no model yet: waiting for a client to supply one");
    }
    return ok;
}

void fa_run_table_resume(fa_run_table *run_table)
{
    fa_service *service = run_table->service;
    const fa_run_entry *listing = fa_catalog_served(&run_table->catalog);
    service->is_vacant = !listing;
    if (!listing) {
        fa_host_unlock_run(service->host); /* NFS cannot remove a directory while a file in it is open */
        fa_log(FA_LOG_INFO, "there is no run: waiting for `fedagg run start`");
        return;
    }
    fa_error err;
    bool is_first = fa_is_first_run(listing->name);
    fa_log(FA_LOG_INFO, "serving run '%s'", listing->name);
    fa_run_config *setup =
        is_first ? NULL : fa_run_config_restore(service->host->daemon_config, listing, &err);
    if ((!setup && !is_first) || !fa_run_table_serve(run_table, listing, setup, NULL, &err)) {
        fa_service_break(service, &err);
    }
}

/* ---- Orders */

void fa_run_table_submit(fa_run_table *run_table, fa_table_command *command)
{
    pthread_mutex_lock(&run_table->lock);
    STAILQ_INSERT_TAIL(&run_table->commands, command, link);
    pthread_mutex_unlock(&run_table->lock);
    event_active(run_table->bell, 0, 0);
}

static fa_table_command *take_order(fa_run_table *run_table)
{
    pthread_mutex_lock(&run_table->lock);
    fa_table_command *command = STAILQ_FIRST(&run_table->commands);
    if (command) {
        STAILQ_REMOVE_HEAD(&run_table->commands, link);
    }
    pthread_mutex_unlock(&run_table->lock);
    return command;
}

static void on_bell(evutil_socket_t unused, short what, void *run_table)
{
    (void)unused, (void)what;
    for (fa_table_command *command; (command = take_order(run_table));) {
        fa_job *job = command->job;
        job->ok = fa_run_table_apply(run_table, command, job->err);
        if (!job->ok && job->err->code == FA_IO) {
            job->err->code = FA_STORAGE_FAILED;
        }
        event_active(job->done, 0, 0);
    }
}

void fa_run_table_turn_away(fa_run_table *run_table)
{
    for (fa_table_command *command; (command = take_order(run_table));) {
        command->job->ok = fa_fail(command->job->err, FA_UNAVAILABLE, "the server is stopping");
        event_active(command->job->done, 0, 0);
    }
}

/* ---- Beginning and end */

/* A crash may have come between the end of a run and the erasure. */
static void erase_ended_rounds(const fa_run_table *run_table)
{
    const fa_catalog *catalog = &run_table->catalog;
    for (const fa_run_entry *listing = catalog->runs; listing < catalog->runs + catalog->count; listing++) {
        if (listing->is_stopped || listing != fa_catalog_served(catalog)) {
            fa_archive_erase_updates(run_table->home, listing->name);
        }
    }
}

static void make_files_private(const fa_run_table *run_table)
{
    fa_error err;
    bool ok = fa_modes_make_private(run_table->home, &err);
    for (size_t i = 0; i < run_table->catalog.count; i++) {
        const char *name = run_table->catalog.runs[i].name;
        fa_error later;
        if (!fa_is_first_run(name) &&
            !fa_modes_make_private(fa_run_directory(run_table->home, name).text, &later)) {
            ok = false;
            err = later;
        }
    }
    if (!ok) {
        fa_log(FA_LOG_WARNING, "%s; other users of this machine may be able to read clients' updates",
               err.message);
    }
}

static bool serve_at_start(fa_run_table *run_table, const fa_model *model, fa_error *err)
{
    fa_error trouble;
    if (!fa_run_table_finish_delete(run_table, &trouble)) {
        fa_log(FA_LOG_WARNING, "%s", trouble.message);
    }
    erase_ended_rounds(run_table);
    const fa_run_entry *listing = fa_catalog_served(&run_table->catalog);
    if (listing && fa_is_first_run(listing->name)) {
        return fa_run_table_serve(run_table, listing, NULL, model, err);
    }
    fa_run_table_resume(run_table);
    return true;
}

bool fa_run_table_open(fa_service *service, const fa_model *model, fa_error *err)
{
    fa_run_table *run_table = service->run_table = calloc(1, sizeof *run_table);
    if (!run_table) {
        return fa_fail_memory(err);
    }
    run_table->service = service;
    run_table->home = service->host->daemon_config->state_dir;
    pthread_mutex_init(&run_table->lock, NULL);
    STAILQ_INIT(&run_table->commands);
    run_table->bell = evtimer_new(service->host->loop, on_bell, run_table);
    bool ok = (run_table->bell || fa_fail_memory(err)) &&
              fa_catalog_load(&run_table->catalog, run_table->home, err) &&
              (service->topology->run_not_loaded || serve_at_start(run_table, model, err));
    if (ok) {
        make_files_private(run_table);
    }
    return ok;
}

void fa_run_table_free(fa_run_table *run_table)
{
    if (!run_table) {
        return;
    }
    if (run_table->bell) {
        event_free(run_table->bell);
    }
    fa_catalog_clear(&run_table->catalog);
    fa_run_config_free(run_table->setup);
    free(run_table);
}
