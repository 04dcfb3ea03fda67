/* Which run is served, and the queue of orders. */
#include <stdlib.h>
#include <string.h>

#include "server/aggregate/privacy/options.h"
#include "server/run/table/internal.h"
#include "server/run/table/archive.h"
#include "server/store/modes.h"

/* ---- The catalog */

bool fa_series_commit(fa_series *series, fa_catalog *next, fa_error *err)
{
    fa_reserve_borrow(&series->service->host->reserve);
    bool saved = fa_catalog_save(next, series->home, err);
    if (saved) {
        pthread_mutex_lock(&series->lock);
        fa_catalog last = series->catalog;
        series->catalog = *next;
        *next = last;
        pthread_mutex_unlock(&series->lock);
    } else {
        fa_error ignored; /* the new file may have got its name before the failure */
        fa_catalog_save(&series->catalog, series->home, &ignored);
    }
    fa_reserve_return(&series->service->host->reserve);
    fa_catalog_clear(next);
    return saved;
}

bool fa_series_bury(fa_series *series, fa_error *err)
{
    if (!*series->catalog.doomed) {
        return true;
    }
    fa_catalog next = {0};
    if (!fa_remains_remove(series->home, series->catalog.doomed, err) ||
        !fa_catalog_copy(&next, &series->catalog, err)) {
        return false;
    }
    *next.doomed = '\0';
    return fa_series_commit(series, &next, err);
}

static bool copy_and_unlock(fa_series *series, const fa_listing *found, fa_listing *copy)
{
    if (found) {
        *copy = *found;
        copy->options = NULL;
    }
    pthread_mutex_unlock(&series->lock);
    return found != NULL;
}

bool fa_series_find_served(fa_series *series, fa_listing *copy)
{
    pthread_mutex_lock(&series->lock);
    return copy_and_unlock(series, fa_catalog_served(&series->catalog), copy);
}

bool fa_series_find_ended(fa_series *series, const char *run_id, fa_listing *copy)
{
    pthread_mutex_lock(&series->lock);
    const fa_catalog *catalog = &series->catalog;
    const fa_listing *found = NULL;
    for (size_t i = 0; *run_id && i + catalog->serves_last < catalog->count; i++) {
        found = strcmp(catalog->runs[i].id.text, run_id) == 0 ? &catalog->runs[i] : found;
    }
    return copy_and_unlock(series, found, copy);
}

bool fa_series_list(fa_series *series, fa_catalog *copy, fa_error *err)
{
    pthread_mutex_lock(&series->lock);
    bool ok = fa_catalog_copy(copy, &series->catalog, err);
    pthread_mutex_unlock(&series->lock);
    return ok;
}

/* ---- The run that is served */

/* Its clients learn its id before it has a model, so that they cannot take the next run for it. */
static bool promise_id(fa_state *state, const fa_listing *listing, fa_error *err)
{
    if (state->has_run && strcmp(state->run_id.text, listing->id.text) != 0) {
        return fa_fail(err, FA_CORRUPT, "%s holds run %s, not run %s", state->root.text, state->run_id.text,
                       listing->id.text);
    }
    state->run_id = listing->id;
    state->is_id_promised = true;
    return true;
}

bool fa_series_serve(fa_series *series, const fa_listing *listing, fa_setup *setup, const fa_model *model,
                     fa_error *err)
{
    fa_service *service = series->service;
    fa_host *host = service->host;
    if (!fa_host_move(host, setup ? &setup->config : host->daemon_config, err)) {
        fa_setup_free(setup);
        return false;
    }
    fa_setup_free(series->setup);
    series->setup = setup;
    host->is_run_stopped = listing->is_stopped;
    service->is_vacant = false;
    bool begun = false;
    bool ok = (!setup || promise_id(&host->state, listing, err)) &&
              fa_run_prepare(host, model, &begun, err) && (!begun || fa_service_start_run(service, err));
    service->has_been_private |= ok && fa_is_private(host->config);
    if (ok && !begun && !host->relay) {
        fa_log(FA_LOG_INFO, "there is no model yet: waiting for a client to supply one");
    }
    return ok;
}

void fa_series_resume(fa_series *series)
{
    fa_service *service = series->service;
    const fa_listing *listing = fa_catalog_served(&series->catalog);
    service->is_vacant = !listing;
    if (!listing) {
        fa_host_unlock_run(service->host); /* NFS cannot remove a directory while a file in it is open */
        fa_log(FA_LOG_INFO, "there is no run: waiting for `fedagg run start`");
        return;
    }
    fa_error err;
    bool is_first = fa_is_first_run(listing->name);
    fa_log(FA_LOG_INFO, "serving run '%s'", listing->name);
    fa_setup *setup = is_first ? NULL : fa_setup_restore(service->host->daemon_config, listing, &err);
    if ((!setup && !is_first) || !fa_series_serve(series, listing, setup, NULL, &err)) {
        fa_service_break(service, &err);
    }
}

/* ---- Orders */

void fa_series_submit(fa_series *series, fa_series_order *order)
{
    pthread_mutex_lock(&series->lock);
    STAILQ_INSERT_TAIL(&series->orders, order, link);
    pthread_mutex_unlock(&series->lock);
    event_active(series->bell, 0, 0);
}

static fa_series_order *take_order(fa_series *series)
{
    pthread_mutex_lock(&series->lock);
    fa_series_order *order = STAILQ_FIRST(&series->orders);
    if (order) {
        STAILQ_REMOVE_HEAD(&series->orders, link);
    }
    pthread_mutex_unlock(&series->lock);
    return order;
}

static void on_bell(evutil_socket_t unused, short what, void *series)
{
    (void)unused, (void)what;
    for (fa_series_order *order; (order = take_order(series));) {
        fa_job *job = order->job;
        job->ok = fa_series_obey(series, order, job->err);
        if (!job->ok && job->err->code == FA_IO) {
            job->err->code = FA_STORAGE_FAILED;
        }
        event_active(job->done, 0, 0);
    }
}

void fa_series_turn_away(fa_series *series)
{
    for (fa_series_order *order; (order = take_order(series));) {
        order->job->ok = fa_fail(order->job->err, FA_UNAVAILABLE, "the server is stopping");
        event_active(order->job->done, 0, 0);
    }
}

/* ---- Beginning and end */

/* A crash may have come between the end of a run and the erasure. */
static void erase_ended_rounds(const fa_series *series)
{
    const fa_catalog *catalog = &series->catalog;
    for (const fa_listing *listing = catalog->runs; listing < catalog->runs + catalog->count; listing++) {
        if (listing->is_stopped || listing != fa_catalog_served(catalog)) {
            fa_remains_erase_updates(series->home, listing->name);
        }
    }
}

static void make_files_private(const fa_series *series)
{
    fa_error err;
    bool ok = fa_modes_make_private(series->home, &err);
    for (size_t i = 0; i < series->catalog.count; i++) {
        const char *name = series->catalog.runs[i].name;
        fa_error later;
        if (!fa_is_first_run(name) &&
            !fa_modes_make_private(fa_run_directory(series->home, name).text, &later)) {
            ok = false;
            err = later;
        }
    }
    if (!ok) {
        fa_log(FA_LOG_WARNING, "%s; other users of this machine may be able to read clients' updates",
               err.message);
    }
}

static bool serve_at_start(fa_series *series, const fa_model *model, fa_error *err)
{
    fa_error trouble;
    if (!fa_series_bury(series, &trouble)) {
        fa_log(FA_LOG_WARNING, "%s", trouble.message);
    }
    erase_ended_rounds(series);
    const fa_listing *listing = fa_catalog_served(&series->catalog);
    if (listing && fa_is_first_run(listing->name)) {
        return fa_series_serve(series, listing, NULL, model, err);
    }
    fa_series_resume(series);
    return true;
}

bool fa_series_open(fa_service *service, const fa_model *model, fa_error *err)
{
    fa_series *series = service->series = calloc(1, sizeof *series);
    if (!series) {
        return fa_fail_memory(err);
    }
    series->service = service;
    series->home = service->host->daemon_config->state_dir;
    pthread_mutex_init(&series->lock, NULL);
    STAILQ_INIT(&series->orders);
    series->bell = evtimer_new(service->host->loop, on_bell, series);
    bool ok = (series->bell || fa_fail_memory(err)) && fa_catalog_load(&series->catalog, series->home, err) &&
              (service->cluster || serve_at_start(series, model, err));
    if (ok) {
        make_files_private(series);
    }
    return ok;
}

void fa_series_free(fa_series *series)
{
    if (!series) {
        return;
    }
    if (series->bell) {
        event_free(series->bell);
    }
    fa_catalog_clear(&series->catalog);
    fa_setup_free(series->setup);
    free(series);
}
