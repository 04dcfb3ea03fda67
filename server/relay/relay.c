/* A relay's beginning and end, and what the upstream worker shares with other threads. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "core/clock.h"
#include "server/relay/internal.h"
#include "server/relay/join.h"
#include "server/store/erase.h"

static const fa_error stopping = {FA_UNAVAILABLE, "the server is stopping"};

/* ---- How it stands */

void fa_relay_set_state(fa_relay *relay, const char *state)
{
    fa_monitor_enter(&relay->monitor);
    relay->state = state;
    fa_monitor_leave(&relay->monitor);
}

static const fa_error *worst(const fa_relay *relay)
{
    return relay->trouble.code != FA_OK ? &relay->trouble : &relay->refusal;
}

void fa_relay_note(fa_relay *relay, fa_error *slot, const fa_error *what)
{
    bool is_over = !what && slot->code != FA_OK;
    bool is_news = what && strcmp(what->message, slot->message) != 0;
    fa_monitor_enter(&relay->monitor);
    relay->troubled_since = worst(relay)->code == FA_OK ? fa_now() : relay->troubled_since;
    *slot = what ? *what : (fa_error){0};
    fa_monitor_leave(&relay->monitor);
    if (is_news) {
        fa_log_limited(FA_LOG_WARNING, "the parent at %s: %s; the relay keeps trying", relay->address,
                       what->message);
    } else if (is_over && slot == &relay->trouble) {
        fa_log(FA_LOG_INFO, "in touch with the parent at %s again", relay->address);
    }
}

static bool can_take_model(fa_relay *relay, fa_error *why_not)
{
    fa_monitor_enter(&relay->monitor);
    bool ok = relay->trouble.code == FA_OK ||
              fa_fail(why_not, FA_UNAVAILABLE, "the relay cannot join its parent's run: %s",
                      relay->trouble.message);
    /* While the parent has no model, this relay's clients must be able to supply one. */
    ok = ok && (strcmp(relay->state, "awaiting_model") == 0 ||
                fa_fail(why_not, FA_UNAVAILABLE, "the relay does not have its parent's model yet"));
    fa_monitor_leave(&relay->monitor);
    return ok;
}

static bool is_ready(void *context, fa_error *why_not)
{
    fa_relay *relay = context;
    return relay->service->run || can_take_model(relay, why_not);
}

static json_t *local_patterns(void *context, fa_text_list *patterns, fa_error *err)
{
    fa_relay *relay = context;
    fa_monitor_enter(&relay->monitor);
    json_t *list = json_incref(relay->local_patterns);
    fa_monitor_leave(&relay->monitor);
    if (!list) {
        if (can_take_model(relay, err)) {
            fa_fail(err, FA_UNAVAILABLE, "the relay has not reached its parent yet");
        }
        return NULL;
    }
    patterns->count = json_array_size(list);
    for (size_t i = 0; i < patterns->count; i++) {
        patterns->items[i] = json_string_value(json_array_get(list, i));
    }
    return list;
}

/* Shows the root's optimiser in place of the relay's own, which is none. `list` is room for the result. */
static void replace_optimizer(const fa_relay *relay, Fedagg__V1__Status *status,
                              Fedagg__V1__Status__SettingsEntry *list[FA_MAX_TERMS])
{
    memcpy(list, status->settings, status->n_settings * sizeof(void *));
    status->settings = list;
    for (size_t i = 0; i < relay->optimizer.count; i++) {
        size_t at = 0;
        while (at < status->n_settings && strcmp(list[at]->key, relay->optimizer.list[i]->key) != 0) {
            at++;
        }
        if (at < FA_MAX_TERMS) {
            list[at] = relay->optimizer.list[i];
            status->n_settings += at == status->n_settings;
        }
    }
}

/* The status points into the relay, so the monitor stays entered while it is used. */
static void extend_status(void *context, Fedagg__V1__Status *status, fa_status_user *use, void *use_context)
{
    fa_relay *relay = context;
    Fedagg__V1__Status__SettingsEntry *settings[FA_MAX_TERMS];
    Fedagg__V1__Upstream upstream = FEDAGG__V1__UPSTREAM__INIT;
    fa_monitor_enter(&relay->monitor);
    upstream.parent = relay->address;
    upstream.name = relay->name.text;
    upstream.state = (char *)relay->state;
    upstream.trouble = (char *)worst(relay)->message;
    upstream.trouble_seconds = worst(relay)->code == FA_OK ? 0 : fa_seconds(fa_now() - relay->troubled_since);
    status->upstream = &upstream;
    replace_optimizer(relay, status, settings);
    use(use_context, status);
    fa_monitor_leave(&relay->monitor);
}

void fa_relay_note_optimizer(fa_relay *relay, const Fedagg__V1__Status *parent)
{
    static const char *const options[] = {"optimizer", "server-lr", "beta1",
                                          "beta2",     "tau",       "bias-correction"};
    fa_monitor_enter(&relay->monitor);
    relay->optimizer.count = 0;
    fa_public_options_set(&relay->optimizer, "optimizer", "unknown");
    for (size_t i = 0; i < parent->n_settings; i++) {
        for (size_t k = 0; k < FA_COUNT(options); k++) {
            if (strcmp(parent->settings[i]->key, options[k]) == 0) {
                fa_public_options_set(&relay->optimizer, options[k], parent->settings[i]->value);
            }
        }
    }
    fa_monitor_leave(&relay->monitor);
}

/* ---- Waking and resting */

void fa_relay_wake(fa_relay *relay)
{
    eventfd_write(relay->news, 1);
}

static bool is_stopping(fa_relay *relay)
{
    fa_monitor_enter(&relay->monitor);
    bool is_asked = relay->stopping;
    fa_monitor_leave(&relay->monitor);
    return is_asked;
}

bool fa_relay_was_interrupted(fa_relay *relay, const fa_error *err)
{
    return is_stopping(relay) ||
           (err->code == FA_CANCELLED && poll(&(struct pollfd){relay->news, POLLIN}, 1, 0) > 0);
}

bool fa_relay_rest(fa_relay *relay, uint64_t duration)
{
    struct pollfd bells[] = {{relay->stop, POLLIN}, {relay->news, POLLIN}};
    struct timespec limit = fa_timespec(duration);
    ppoll(bells, 2, &limit, NULL);
    eventfd_t ignored;
    eventfd_read(relay->news, &ignored);
    return !is_stopping(relay);
}

/* ---- A client's first model */

static bool take_first_model(fa_service *service, fa_model_upload *upload, const char *client, fa_error *err)
{
    (void)client;
    fa_relay *relay = service->topology_context;
    fa_model_offer offer = {upload->model, upload->takes_roles, .outcome = stopping};
    fa_monitor_enter(&relay->monitor);
    relay->offer = &offer;
    fa_relay_wake(relay);
    while (!offer.is_answered && (offer.is_taken || !relay->stopping)) {
        fa_monitor_wait(&relay->monitor);
    }
    relay->offer = NULL;
    fa_monitor_leave(&relay->monitor);
    *err = offer.outcome;
    return err->code == FA_OK;
}

const fa_model_offer *fa_relay_take_offer(fa_relay *relay)
{
    fa_monitor_enter(&relay->monitor);
    fa_model_offer *offer = relay->offer && !relay->offer->is_answered ? relay->offer : NULL;
    if (offer) {
        offer->is_taken = true;
    }
    fa_monitor_leave(&relay->monitor);
    return offer;
}

void fa_relay_answer_offer(fa_relay *relay, const fa_error *why_not)
{
    fa_monitor_enter(&relay->monitor);
    relay->offer->outcome = relay->stopping ? stopping : why_not ? *why_not : (fa_error){0};
    relay->offer->is_answered = true;
    fa_monitor_leave_changed(&relay->monitor);
}

/* ---- Loading the run again */

/* A relay has updates in a finished run if its parent was stopped in the middle of a round. */
static fa_run *load_run(fa_host *host, fa_error *err)
{
    fa_run *run = fa_run_load(host, err);
    fa_run_summary progress = run ? fa_run_summarize(run) : (fa_run_summary){0};
    if (!progress.finished || progress.accepted == 0) {
        return run;
    }
    fa_run_free(run);
    if (!fa_erase_open_round(&host->state, err)) {
        fa_log(FA_LOG_WARNING, "cannot erase the run's last updates: %s", err->message);
    }
    return fa_run_load(host, err);
}

static void reopen(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    fa_relay *relay = context;
    fa_error err;
    fa_service_close(relay->service);
    fa_service_drop_run(relay->service);
    relay->service->has_founder = true;
    if (!fa_host_move(relay->host, relay->host->config, &err) ||
        !fa_service_start_run(relay->service, &err)) {
        fa_host_fail(relay->host, &err);
        return;
    }
    fa_service_reopen(relay->service);
    fa_monitor_enter(&relay->monitor);
    relay->is_reopening = false;
    fa_monitor_leave_changed(&relay->monitor);
}

bool fa_relay_reopen_run(fa_relay *relay, fa_error *err)
{
    fa_monitor_enter(&relay->monitor);
    relay->is_reopening = true;
    event_active(relay->reopen, 0, 0);
    while (relay->is_reopening && !relay->stopping) {
        fa_monitor_wait(&relay->monitor);
    }
    bool ok = !relay->is_reopening;
    fa_monitor_leave(&relay->monitor);
    *err = stopping;
    return ok;
}

/* ---- Beginning and end */

static void on_notice(void *context, const char *text)
{
    fa_relay *relay = context;
    fa_error notice;
    const char *remedy = strrchr(text, ';');
    fa_error_set(&notice, FA_UNAVAILABLE, "%.*s", (int)(remedy ? (size_t)(remedy - text) : strlen(text)),
                 text);
    fa_relay_note(relay, &relay->trouble, &notice);
}

bool fa_relay_reconnect(fa_relay *relay, fa_error *err)
{
    fa_parent_options options = {*relay->options, relay->insecure, relay->stop,
                                 relay->news,     on_notice,       relay};
    fa_parent *parent = fa_parent_open(&options, err);
    if (!parent) {
        return false;
    }
    fa_parent_close(relay->parent);
    relay->parent = parent;
    fa_monitor_enter(&relay->monitor);
    snprintf(relay->address, sizeof relay->address, "%s", fa_parent_address(parent));
    snprintf(relay->name.text, sizeof relay->name.text, "%s", fa_parent_name(parent));
    fa_monitor_leave(&relay->monitor);
    return fa_check_client_name(fa_parent_name(parent), err) || fa_fail_within(err, "--upstream-name");
}

static bool open_relay(void *context, const char *address, fa_tls *tls, fa_error *err)
{
    (void)address, (void)tls;
    return fa_relay_reconnect(context, err);
}

static bool start(void *context, fa_error *err)
{
    fa_relay *relay = context;
    fa_log(FA_LOG_INFO, "relaying to %s as '%s'", relay->address, relay->name.text);
    return fa_thread_start(&relay->upstream_worker, "fedagg-upstream", fa_upstream_worker_main, relay, err);
}

static void stop(void *context)
{
    fa_relay *relay = context;
    fa_monitor_set(&relay->monitor, &relay->stopping);
    eventfd_write(relay->stop, 1);
    fa_relay_wake(relay);
    fa_thread_join(&relay->upstream_worker);
}

static void free_relay(void *context)
{
    fa_relay *relay = context;
    fa_parent_close(relay->parent);
    if (relay->reopen) {
        event_free(relay->reopen);
    }
    json_decref(relay->local_patterns);
    fa_fs_close(relay->stop);
    fa_fs_close(relay->news);
    free(relay);
}

static const fa_service_topology topology = {
    .open = open_relay,
    .start = start,
    .stop = stop,
    .free = free_relay,
    .run_commands_refusal =
        "this is a relay, which has its parent's run: start, stop and delete runs at the root",
    .load_run = load_run,
    .is_ready = is_ready,
    .extend_status = extend_status,
    .local_patterns = local_patterns,
    .take_first_model = take_first_model,
};

bool fa_relay_create(fa_service *service, const fa_upstream_options *upstream, bool insecure, fa_error *err)
{
    fa_host *host = service->host;
    fa_relay *relay = service->topology_context = host->relay = malloc(sizeof *relay);
    if (!relay) {
        return fa_fail_memory(err);
    }
    *relay = (fa_relay){.service = service,
                        .host = host,
                        .options = upstream,
                        .insecure = insecure,
                        .stop = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                        .news = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                        .reopen = evtimer_new(host->loop, reopen, relay),
                        .state = "connecting"};
    service->topology = &topology;
    fa_monitor_init(&relay->monitor);
    fa_public_options_set(&relay->optimizer, "optimizer", "unknown");
    return (relay->stop >= 0 && relay->news >= 0 && relay->reopen) ||
           fa_fail_errno(err, "cannot make the relay's events");
}
