/* The daemon's half of the relay's topology: start and stop, and the ways to wake the upstream worker. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "core/clock.h"
#include "server/relay/internal.h"
#include "server/store/erase.h"

static const fa_error stopping = {FA_UNAVAILABLE, "the server is stopping"};

/* ---- Waking and sleeping */

void fa_relay_wake(fa_relay *relay)
{
    eventfd_write(relay->parent.wake_fd, 1);
}

static bool is_stopping(fa_relay *relay)
{
    fa_monitor_enter(&relay->worker.monitor);
    bool is_asked = relay->worker.stopping;
    fa_monitor_leave(&relay->worker.monitor);
    return is_asked;
}

bool fa_relay_was_interrupted(fa_relay *relay, const fa_error *err)
{
    return is_stopping(relay) ||
           (err->code == FA_CANCELLED && poll(&(struct pollfd){relay->parent.wake_fd, POLLIN}, 1, 0) > 0);
}

bool fa_relay_sleep(fa_relay *relay, uint64_t duration)
{
    struct pollfd events[] = {{relay->parent.stop_fd, POLLIN}, {relay->parent.wake_fd, POLLIN}};
    struct timespec limit = fa_timespec(duration);
    ppoll(events, 2, &limit, NULL);
    eventfd_t ignored;
    eventfd_read(relay->parent.wake_fd, &ignored);
    return !is_stopping(relay);
}

/* ---- A client's first model */

static bool take_first_model(fa_run_slot *slot, fa_model_upload *upload, const char *client, fa_error *err)
{
    (void)client;
    fa_relay *relay = slot->host->topology_context;
    fa_model_request request = {upload->model, upload->takes_roles};
    fa_model_request_submit(&relay->first_models, &request);
    fa_relay_wake(relay);
    if (fa_model_request_await(&relay->first_models, &request, err)) {
        return true;
    }
    *err = is_stopping(relay) ? stopping : *err;
    return false;
}

/* ---- Loading the run again */

static bool reload(fa_relay *relay, bool erases_round, fa_error *err)
{
    /* A client's model that waits for this thread would never release the slot. */
    fa_queue_set_closed(&relay->first_models, true);
    fa_model_requests_refuse(&relay->first_models,
                             &(fa_error){FA_BUSY, "the relay has just got a model; try again"});
    fa_slot_close(relay->slot);
    fa_slot_drop_run(relay->slot);
    if (erases_round && !fa_erase_open_round(&relay->slot->state, err)) {
        fa_log(FA_LOG_WARNING, "cannot erase the run's last updates: %s", err->message);
    }
    if (!fa_slot_move(relay->slot, relay->slot->config, err) || !fa_slot_load(relay->slot, err)) {
        return false;
    }
    fa_slot_reopen(relay->slot);
    return true;
}

bool fa_relay_reload_run(fa_relay *relay, bool erases_round, fa_error *err)
{
    if (reload(relay, erases_round, err)) {
        return true;
    }
    fa_host_fail(relay->host, err);
    fa_monitor_set(&relay->worker.monitor, &relay->worker.stopping); /* it cannot go on without a run */
    *err = stopping;
    return false;
}

/* ---- Start and stop */

static void on_notice(void *context, const char *text)
{
    fa_relay *relay = context;
    fa_error notice;
    const char *remedy = strrchr(text, ';');
    fa_error_set(&notice, FA_UNAVAILABLE, "%.*s", (int)(remedy ? (size_t)(remedy - text) : strlen(text)),
                 text);
    fa_relay_note_error(relay, &relay->trouble, &notice);
}

bool fa_relay_reconnect(fa_relay *relay, fa_error *err)
{
    fa_client_options rest = {.insecure = relay->insecure, .on_notice = on_notice, .context = relay};
    fa_client *client = fa_parent_open_client(relay->options, rest, err);
    if (!client) {
        return false;
    }
    fa_monitor_enter(&relay->worker.monitor);
    fa_client *replaced = relay->parent.client;
    relay->parent.client = client;
    fa_monitor_leave(&relay->worker.monitor);
    fa_client_close(replaced);
    return fa_check_client_name(fa_client_name(client), err) || fa_fail_within(err, "--upstream-name");
}

static bool open_relay(void *context, const char *address, fa_tls *tls, fa_error *err)
{
    (void)address, (void)tls;
    return fa_relay_reconnect(context, err);
}

static bool start(void *context, fa_error *err)
{
    fa_relay *relay = context;
    fa_run_summary progress = fa_slot_summarize(relay->slot);
    /* A crash may have come between the end of the run and the erasure of its open round. */
    if (progress.finished && progress.accepted > 0 && !reload(relay, true, err)) {
        return false;
    }
    fa_log(FA_LOG_INFO, "relaying to %s as '%s'", fa_client_server(relay->parent.client),
           fa_client_name(relay->parent.client));
    return fa_thread_start(&relay->worker.thread, "fedagg-upstream", fa_upstream_worker_main, relay, err);
}

static void stop(void *context)
{
    fa_relay *relay = context;
    fa_queue_set_closed(&relay->first_models, true);
    fa_monitor_set(&relay->worker.monitor, &relay->worker.stopping);
    eventfd_write(relay->parent.stop_fd, 1);
    fa_relay_wake(relay);
    fa_thread_join(&relay->worker.thread);
    fa_model_requests_refuse(&relay->first_models, &stopping);
}

static void free_relay(void *context)
{
    fa_relay *relay = context;
    fa_parent_close(&relay->parent);
    fedagg__store__standing__free_unpacked(relay->schedule, NULL);
    json_decref(relay->local_patterns);
    free(relay);
}

static const fa_service_topology topology = {
    .open = open_relay,
    .start = start,
    .stop = stop,
    .free = free_relay,
    .is_ready = fa_relay_is_ready,
    .extend_status = fa_relay_extend_status,
    .local_patterns = fa_relay_local_patterns,
    .take_first_model = take_first_model,
};

bool fa_relay_create(fa_service *service, const fa_upstream_options *upstream, bool insecure, fa_error *err)
{
    fa_host *host = service->host;
    fa_relay *relay = service->topology_context = malloc(sizeof *relay);
    if (!relay) {
        return fa_fail_memory(err);
    }
    *relay = (fa_relay){
        .slot = fa_run_table_cede(
            service->run_table,
            "this is a relay, which has its parent's run: start, stop and delete runs at the root"),
        .host = host,
        .options = upstream,
        .insecure = insecure,
        .run_topology = fa_relay_topology(),
        .parent.stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .parent.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .state = "connecting"};

    service->topology = &topology;
    host->topology = &relay->run_topology;
    host->topology_context = relay;
    fa_worker_init(&relay->worker);
    relay->first_models = FA_QUEUE_OF(fa_model_request, &relay->worker);
    fa_relay_note_optimizer(relay, NULL);
    return (relay->parent.stop_fd >= 0 && relay->parent.wake_fd >= 0) ||
           fa_fail_errno(err, "cannot make the relay's events");
}
