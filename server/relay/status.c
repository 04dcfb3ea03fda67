/* What other threads can learn about the relay: its status, its readiness, and the parent's options. */
#include <string.h>

#include "core/clock.h"
#include "server/relay/internal.h"

void fa_relay_set_state(fa_relay *relay, const char *state)
{
    fa_monitor_enter(&relay->worker.monitor);
    relay->state = state;
    fa_monitor_leave(&relay->worker.monitor);
}

static const fa_error *current_error(const fa_relay *relay)
{
    return relay->trouble.code != FA_OK ? &relay->trouble : &relay->refusal;
}

void fa_relay_note_error(fa_relay *relay, fa_error *slot, const fa_error *what)
{
    bool is_over = !what && slot->code != FA_OK;
    bool has_changed = what && strcmp(what->message, slot->message) != 0;
    fa_monitor_enter(&relay->worker.monitor);
    relay->troubled_since = current_error(relay)->code == FA_OK ? fa_now() : relay->troubled_since;
    *slot = what ? *what : (fa_error){0};
    fa_monitor_leave(&relay->worker.monitor);
    if (has_changed) {
        fa_log_limited(FA_LOG_WARNING, "the parent at %s: %s; the relay keeps trying",
                       fa_client_server(relay->parent.client), what->message);
    } else if (is_over && slot == &relay->trouble) {
        fa_log(FA_LOG_INFO, "in touch with the parent at %s again", fa_client_server(relay->parent.client));
    }
}

static bool can_take_model(fa_relay *relay, fa_error *why_not)
{
    fa_monitor_enter(&relay->worker.monitor);
    bool ok = relay->trouble.code == FA_OK ||
              fa_fail(why_not, FA_UNAVAILABLE, "the relay cannot join its parent's run: %s",
                      relay->trouble.message);
    /* While the parent has no model, this relay's clients must be able to supply one. */
    ok = ok && (strcmp(relay->state, "awaiting_model") == 0 ||
                fa_fail(why_not, FA_UNAVAILABLE, "the relay does not have its parent's model yet"));
    fa_monitor_leave(&relay->worker.monitor);
    return ok;
}

bool fa_relay_is_ready(void *context, fa_error *why_not)
{
    fa_relay *relay = context;
    return relay->slot->run || can_take_model(relay, why_not);
}

json_t *fa_relay_local_patterns(void *context, fa_text_list *patterns, fa_error *err)
{
    fa_relay *relay = context;
    fa_monitor_enter(&relay->worker.monitor);
    json_t *list = json_incref(relay->local_patterns);
    fa_monitor_leave(&relay->worker.monitor);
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

/* It copies what it shows, because `use` takes the run's lock, which must come before a worker's monitor. */
void fa_relay_extend_status(void *context, Fedagg__V1__Status *status, fa_status_user *use, void *use_context)
{
    fa_relay *relay = context;
    fa_public_options settings = {0};
    for (size_t i = 0; i < status->n_settings; i++) {
        fa_public_options_set(&settings, status->settings[i]->key, status->settings[i]->value);
    }
    Fedagg__V1__Upstream upstream = FEDAGG__V1__UPSTREAM__INIT;
    fa_monitor_enter(&relay->worker.monitor);
    for (size_t i = 0; i < relay->optimizer.count; i++) { /* the root's, since a relay has no optimiser */
        fa_public_options_set(&settings, relay->optimizer.names[i].text, relay->optimizer.values[i].text);
    }
    char parent[300]; /* a host name and a port */
    snprintf(parent, sizeof parent, "%s", fa_client_server(relay->parent.client));
    fa_name name = fa_name_of("%s", fa_client_name(relay->parent.client));
    fa_error trouble = *current_error(relay);
    upstream.state = (char *)relay->state;
    upstream.trouble_seconds = trouble.code == FA_OK ? 0 : fa_seconds(fa_now() - relay->troubled_since);
    fa_monitor_leave(&relay->worker.monitor);
    upstream.parent = parent;
    upstream.name = name.text;
    upstream.trouble = trouble.message;
    status->upstream = &upstream;
    status->settings = settings.list;
    status->n_settings = settings.count;
    use(use_context, status);
}

void fa_relay_note_optimizer(fa_relay *relay, const Fedagg__V1__Status *parent)
{
    static const char *const options[] = {"optimizer", "server-lr", "beta1",
                                          "beta2",     "tau",       "bias-correction"};
    fa_monitor_enter(&relay->worker.monitor);
    relay->optimizer.count = 0;
    fa_public_options_set(&relay->optimizer, "optimizer", "unknown");
    for (size_t i = 0; parent && i < parent->n_settings; i++) {
        for (size_t k = 0; k < FA_COUNT(options); k++) {
            if (strcmp(parent->settings[i]->key, options[k]) == 0) {
                fa_public_options_set(&relay->optimizer, options[k], parent->settings[i]->value);
            }
        }
    }
    fa_monitor_leave(&relay->worker.monitor);
}
