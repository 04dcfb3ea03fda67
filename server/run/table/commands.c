/* Starting, stopping and deleting a run. Each is checked, then audited, and then committed in the catalog. A
 * run's files are doomed there before the first is made or removed, so a crash leaves nothing that the next
 * start does not clear away. */
#include <string.h>
#include <unistd.h>

#include "core/text.h"
#include "server/aggregate/privacy/options.h"
#include "server/run/table/internal.h"
#include "server/run/table/archive.h"

enum {
    LEAST_TO_RECORD = 16 << 10 /* of free disk, for an audit entry and a new runs.json */
};

static bool audit(fa_series *series, const fa_series_order *order, const char *action, fa_error *err)
{
    char detail[FA_AUDIT_DETAIL];
    snprintf(detail, sizeof detail, "%s", order->run.name);
    for (size_t i = 0; order->verb == FA_ORDER_START && i < json_array_size(order->run.options); i++) {
        FA_APPEND(detail, " --%s", json_string_value(json_array_get(order->run.options, i)));
    }
    return fa_audit_record(&series->service->host->audit,
                           &(fa_admin_action){order->caller.name, order->run.id.text, action, detail}, err);
}

/* A daemon that was given no model has no first run until a client brings one. */
static bool is_unborn(const fa_series *series, const fa_listing *listing)
{
    const fa_service *service = series->service;
    return listing == fa_catalog_served(&series->catalog) && fa_is_first_run(listing->name) &&
           !service->run && !service->is_broken;
}

static bool is_under_way(const fa_series *series, const fa_listing *listing)
{
    if (listing != fa_catalog_served(&series->catalog) || is_unborn(series, listing)) {
        return false;
    }
    fa_progress progress = fa_service_progress(series->service);
    return series->service->is_broken ||
           (!listing->is_stopped && (!progress.finished || progress.evaluating));
}

static bool require_ended(const fa_series *series, const fa_listing *listing, fa_error *err)
{
    return !listing || !is_under_way(series, listing) ||
           fa_fail(err, FA_INVALID, "run '%s' %s; %send it with `fedagg run stop`", listing->name,
                   series->service->is_broken ? "has failed" : "is under way",
                   series->service->is_broken ? "" : "wait for it to finish, or ");
}

/* Once the run has been let go of. One that is broken keeps whatever can still be found. */
static bool note_end(const fa_series *series, fa_listing *listing, bool was_broken, fa_error *err)
{
    return fa_remains_survey(series->home, listing, err) || was_broken;
}

/* ---- Start */

static bool check_name_is_free(const fa_series *series, const char *name, fa_error *err)
{
    if (fa_is_first_run(name)) {
        return fa_fail(err, FA_BAD_NAME, "'%s' is the name of the run that `fedagg serve` begins", name);
    }
    if (fa_catalog_find(&series->catalog, name)) {
        return fa_fail(err, FA_BAD_NAME, "there is a run '%s' already; delete it, or choose another name",
                       name);
    }
    return series->catalog.count < FA_MAX_RUNS ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "the daemon keeps at most %d runs; delete some", FA_MAX_RUNS);
}

static bool check_not_relay(const fa_series *series, fa_error *err)
{
    return !series->service->host->relay ||
           fa_fail(err, FA_UNSUPPORTED,
                   "this is a relay, which has its parent's run: start, stop and delete runs at the root");
}

static bool review_start(const fa_series *series, fa_series_order *order, fa_error *err)
{
    const fa_listing *same = fa_catalog_find(&series->catalog, order->run.name);
    order->repeated = same && same->order_id != 0 && same->order_id == order->run.order_id;
    if (order->repeated) {
        order->run.id = same->id;
        return true;
    }
    return check_name_is_free(series, order->run.name, err) &&
           require_ended(series, fa_catalog_served(&series->catalog), err);
}

bool fa_series_review_start(fa_series *series, fa_series_order *order, fa_error *err)
{
    pthread_mutex_lock(&series->lock);
    bool ok = check_not_relay(series, err) && review_start(series, order, err);
    pthread_mutex_unlock(&series->lock);
    return ok;
}

static bool check_secrecy(const fa_series *series, const fa_config *config, fa_error *err)
{
    return !fa_is_private(config) || !series->service->access.all_are_admins ||
           fa_fail(err, FA_INVALID,
                   "a private run keeps secrets from its clients, but this daemon takes every caller for an "
                   "admin; serve with --identities, or with --dp-noise");
}

static bool make_directory(fa_series *series, const fa_series_order *order, const fa_path *path,
                           fa_error *err)
{
    if (access(path->text, F_OK) == 0) {
        return fa_fail(err, FA_BAD_NAME, "%s is there already, and is no run of this daemon's", path->text);
    }
    fa_catalog next = {0};
    if (!audit(series, order, "start_run", err) || !fa_catalog_copy(&next, &series->catalog, err)) {
        return false;
    }
    memcpy(next.doomed, order->run.name, sizeof next.doomed);
    return fa_series_commit(series, &next, err) && fa_fs_make_directory(path->text, err);
}

/* The catalog as it is to be. The service has been closed, but still has its run. */
static bool draft_start(const fa_series *series, const fa_listing *listing, fa_catalog *next, fa_error *err)
{
    const fa_listing *served = fa_catalog_served(&series->catalog);
    if (!require_ended(series, served, err) || !fa_catalog_copy(next, &series->catalog, err)) {
        return false;
    }
    if (served && is_unborn(series, served)) {
        fa_catalog_remove(next, fa_catalog_served(next));
    } else if (served && !note_end(series, fa_catalog_served(next), series->service->is_broken, err)) {
        return false;
    }
    fa_catalog_append(next, listing);
    *next->doomed = '\0';
    return true;
}

/* Takes the setup. */
static bool change_over(fa_series *series, const fa_series_order *order, fa_setup *setup, fa_error *err)
{
    fa_service *service = series->service;
    fa_catalog next = {0};
    fa_service_close(service);
    bool ok = draft_start(series, &order->run, &next, err);
    fa_service_drop_run(service);
    if (!ok) {
        fa_setup_free(setup);
    }
    ok = ok && fa_series_serve(series, &order->run, setup, order->model, err) &&
         fa_series_commit(series, &next, err);
    if (!ok) {
        fa_service_drop_run(service);
        fa_series_resume(series);
    } else if (series->catalog.count > 1) {
        fa_remains_erase_updates(series->home, series->catalog.runs[series->catalog.count - 2].name);
    }
    fa_catalog_clear(&next);
    fa_service_reopen(service);
    return ok;
}

static bool start(fa_series *series, fa_series_order *order, fa_error *err)
{
    if (!review_start(series, order, err) || order->repeated) {
        return order->repeated;
    }
    order->run.id = fa_digest_hex(fa_digest_random());
    fa_setup *setup =
        fa_setup_create(series->service->host->daemon_config, order->run.name, order->run.options, err);
    bool ok = setup && check_secrecy(series, &setup->config, err) && fa_series_bury(series, err) &&
              make_directory(series, order, &setup->directory, err);
    if (!ok) {
        fa_setup_free(setup);
    }
    if (ok && change_over(series, order, setup, err)) {
        return true;
    }
    fa_log(FA_LOG_WARNING, "run '%s' did not start: %s", order->run.name, err->message);
    fa_error ignored; /* the next order or start tries again */
    fa_series_bury(series, &ignored);
    return false;
}

/* ---- Stop and delete */

/* The order gets a copy of the listing. */
static const fa_listing *find(const fa_series *series, fa_series_order *order, fa_error *err)
{
    const char *name = order->run.name;
    const fa_listing *listing =
        *name ? fa_catalog_find(&series->catalog, name) : fa_catalog_served(&series->catalog);
    if (!listing || is_unborn(series, listing)) {
        fa_fail(err, FA_NOT_FOUND,
                *name ? "there is no run '%s'; see `fedagg run list`" : "no run is under way%s", name);
        return NULL;
    }
    order->run = *listing;
    order->run.options = NULL;
    fa_run *run = listing == fa_catalog_served(&series->catalog) ? series->service->run : NULL;
    if (run) {
        order->run.id = series->service->host->state.run_id;
        order->run.has_model = true;
        order->run.version = fa_run_progress(run).version;
    }
    return listing;
}

/* A lower --rounds can finish a run in the middle of a round. Those updates count again if the run is
 * extended, so they are kept until it is stopped. */
static bool holds_updates(const fa_series *series, const fa_listing *listing)
{
    return listing == fa_catalog_served(&series->catalog) && !listing->is_stopped &&
           fa_service_progress(series->service).accepted > 0;
}

/* A round that has closed is published as the run is let go of. It is then read back as a run that has ended.
 */
static bool stop(fa_series *series, fa_series_order *order, fa_error *err)
{
    const fa_listing *listing = find(series, order, err);
    order->repeated = listing && !is_under_way(series, listing) && !holds_updates(series, listing);
    if (!listing || order->repeated) {
        return order->repeated;
    }
    fa_catalog next = {0};
    if (!audit(series, order, "stop_run", err) || !fa_catalog_copy(&next, &series->catalog, err)) {
        return false;
    }
    fa_service *service = series->service;
    fa_service_close(service);
    bool was_broken = service->is_broken;
    fa_service_drop_run(service);
    fa_listing *stopped = fa_catalog_served(&next);
    stopped->is_stopped = true;
    bool ok = note_end(series, stopped, was_broken, err);
    next.serves_last = stopped->has_model && !was_broken;
    order->run = *stopped;
    order->run.options = NULL;
    ok = ok && fa_series_commit(series, &next, err);
    fa_catalog_clear(&next);
    if (ok) {
        fa_remains_erase_updates(series->home, order->run.name);
    }
    fa_series_resume(series);
    fa_service_reopen(service);
    return ok;
}

/* A disk that was full when the daemon first started has no reserve, and then only the run's own files can
 * make room for the record of their deletion. If that record fails too, the same command completes the work.
 */
static bool make_room_to_delete(fa_series *series, const char *name, fa_error *err)
{
    fa_host *host = series->service->host;
    fa_reserve_borrow(&host->reserve);
    fa_space disk;
    bool is_full = fa_fs_space(series->home, &disk, err) && disk.free < LEAST_TO_RECORD;
    fa_reserve_return(&host->reserve);
    if (is_full) {
        fa_log(FA_LOG_WARNING,
               "the disk is full, so the files of run '%s' go before the deletion is recorded", name);
    }
    return !is_full || fa_remains_remove(series->home, name, err);
}

/* The run must not be loaded. */
static bool unlist(fa_series *series, const fa_series_order *order, fa_error *err)
{
    const char *name = order->run.name;
    fa_catalog next = {0};
    if (!make_room_to_delete(series, name, err) || !audit(series, order, "delete_run", err) ||
        !fa_catalog_copy(&next, &series->catalog, err)) {
        return false;
    }
    memcpy(next.doomed, name, sizeof next.doomed);
    fa_catalog_remove(&next, fa_catalog_find(&next, name));
    return fa_series_commit(series, &next, err);
}

static bool erase(fa_series *series, fa_series_order *order, fa_error *err)
{
    const fa_listing *listing = fa_series_bury(series, err) ? find(series, order, err) : NULL;
    if (!listing || !require_ended(series, listing, err)) {
        return false;
    }
    if (listing != fa_catalog_served(&series->catalog)) {
        return unlist(series, order, err) && fa_series_bury(series, err);
    }
    fa_service_close(series->service);
    fa_service_drop_run(series->service);
    fa_host_unlock_run(series->service->host); /* NFS cannot remove a directory while a file in it is open */
    bool ok = unlist(series, order, err);
    fa_series_resume(series);
    fa_service_reopen(series->service);
    return ok && fa_series_bury(series, err);
}

bool fa_series_obey(fa_series *series, fa_series_order *order, fa_error *err)
{
    if (series->service->cluster) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "a cluster serves one run; for another, start replicas with a new --cluster-name and "
                       "--state-dir");
    }
    if (!check_not_relay(series, err)) {
        return false;
    }
    switch (order->verb) {
    case FA_ORDER_START:
        return start(series, order, err);
    case FA_ORDER_STOP:
        return stop(series, order, err);
    default:
        return erase(series, order, err);
    }
}
