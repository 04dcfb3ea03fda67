#include "server/run/overrides.h"

#include <inttypes.h>
#include <string.h>

#include "core/checked.h"
#include "core/text.h"
#include "server/run/options/remembered.h"

typedef struct {
    const char *name;
    size_t field; /* a uint64_t */
} count_option;

static const count_option count_options[FA_OVERRIDDEN_COUNTS] = {
    {"rounds", offsetof(fa_run_options, rounds)},
    {"clients-per-round", offsetof(fa_run_options, aggregate.clients_per_round)},
    {"min-clients", offsetof(fa_run_options, aggregate.min_clients)},
    {"round-timeout", offsetof(fa_run_options, round_timeout)},
    {"stop-after-stalled", offsetof(fa_run_options, stop_after_stalled)},
};

static uint64_t count_of(const fa_run_options *config, const count_option *option)
{
    uint64_t value;
    memcpy(&value, (const char *)config + option->field, sizeof value);
    return value;
}

static double rate_of(const fa_run_options *config)
{
    return fa_optimizer_resolve(&config->aggregate.optimizer).rate;
}

bool fa_can_override(const char *option)
{
    return strcmp(option, "set") == 0 || strcmp(option, "server-lr") == 0 ||
           fa_registry_find(&(fa_registry)FA_REGISTRY("option", count_options), option);
}

/* ---- Settings, each as KEY=VALUE, or "" for none */

static size_t index_of(const fa_text_list *list, const char *text)
{
    fa_key_value setting;
    fa_error ignored;
    return fa_setting_parse(text, &setting, &ignored) ? fa_setting_find(list, setting.key) : list->count;
}

/* The list's setting for the same key as `text`. */
static const char *same_key(const fa_text_list *list, const char *text)
{
    size_t index = index_of(list, text);
    return index < list->count ? list->items[index] : "";
}

static void remove_at(fa_text_list *list, size_t index)
{
    if (index < list->count) {
        list->items[index] = list->items[--list->count];
    }
}

/* ---- An admin's changes */

/* By way of the option's own row, so that its range is the one that a start would apply. */
static bool set_option(fa_run_options *config, const char *name, fa_name text, fa_error *err)
{
    fa_option_cursor at;
    return (fa_options_find(config->daemon.syntax, name, &at) &&
            fa_option_set(at.option, text.text, config, err)) ||
           fa_fail_within(err, "--%s", name);
}

static bool set_count(fa_run_options *config, const char *name, uint64_t value, const char *unit,
                      fa_error *err)
{
    return set_option(config, name, fa_name_of("%" PRIu64 "%s", value, unit), err);
}

static bool adjust_counts(fa_run_options *config, const Fedagg__V1__Adjustment *adjustment, fa_error *err)
{
    bool needs_all = config->aggregate.min_clients == config->aggregate.clients_per_round;
    if (adjustment->clients_per_round > 0 &&
        !set_count(config, "clients-per-round", adjustment->clients_per_round, "", err)) {
        return false;
    }
    if (needs_all || config->aggregate.min_clients > config->aggregate.clients_per_round) {
        config->aggregate.min_clients = config->aggregate.clients_per_round;
    }
    return (adjustment->min_clients == 0 ||
            set_count(config, "min-clients", adjustment->min_clients, "", err)) &&
           (adjustment->round_timeout_ms == 0 ||
            set_count(config, "round-timeout", adjustment->round_timeout_ms, "ms", err)) &&
           (adjustment->length_case != FEDAGG__V1__ADJUSTMENT__LENGTH_ROUNDS ||
            set_count(config, "rounds", adjustment->rounds, "", err));
}

bool fa_overrides_adjust(fa_run_options *config, const Fedagg__V1__Adjustment *adjustment, fa_error *err)
{
    if (adjustment->n_set > FA_MAX_REPEATS || adjustment->n_unset > FA_MAX_REPEATS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a run can have %d settings", FA_MAX_REPEATS);
    }
    for (size_t i = 0; i < adjustment->n_unset; i++) {
        remove_at(&config->settings, fa_setting_find(&config->settings, adjustment->unset[i]));
    }
    for (size_t i = 0; i < adjustment->n_set; i++) {
        if (!fa_setting_check(adjustment->set[i], err) ||
            !fa_read_setting(adjustment->set[i], &config->settings, err)) {
            return fa_fail_within(err, "--set");
        }
    }
    return adjust_counts(config, adjustment, err) &&
           (adjustment->rate_case != FEDAGG__V1__ADJUSTMENT__RATE_SERVER_LR ||
            set_option(config, "server-lr", fa_name_real(adjustment->server_lr), err));
}

/* ---- Differences */

static void note_setting(fa_overrides *room, fa_controls *controls, const char *configured, const char *value)
{
    Fedagg__Store__SettingOverride *row = &room->settings[controls->n_settings];
    fedagg__store__setting_override__init(row);
    row->configured = (char *)configured;
    row->value = (char *)value;
    controls->settings[controls->n_settings++] = row;
}

static void find_settings(const fa_text_list *configured, const fa_text_list *wanted, fa_overrides *room,
                          fa_controls *controls)
{
    for (size_t i = 0; i < configured->count; i++) { /* first, since they make room for the rest */
        if (!*same_key(wanted, configured->items[i])) {
            note_setting(room, controls, configured->items[i], "");
        }
    }
    for (size_t i = 0; i < wanted->count; i++) {
        const char *before = same_key(configured, wanted->items[i]);
        if (strcmp(before, wanted->items[i]) != 0) {
            note_setting(room, controls, before, wanted->items[i]);
        }
    }
}

size_t fa_overrides_find(const fa_run_options *configured, const fa_run_options *wanted, fa_overrides *room,
                         fa_controls *controls)
{
    controls->counts = room->count_list;
    controls->settings = room->setting_list;
    controls->n_counts = controls->n_settings = 0;
    for (size_t i = 0; i < FA_COUNT(count_options); i++) {
        Fedagg__Store__CountOverride *row = &room->counts[i];
        fedagg__store__count_override__init(row);
        row->option = (char *)count_options[i].name;
        row->configured = count_of(configured, &count_options[i]);
        row->value = count_of(wanted, &count_options[i]);
        if (row->value != row->configured) {
            controls->counts[controls->n_counts++] = row;
        }
    }
    find_settings(&configured->settings, &wanted->settings, room, controls);
    fedagg__store__rate_override__init(&room->server_lr);
    room->server_lr.configured = rate_of(configured);
    room->server_lr.value = rate_of(wanted);
    controls->server_lr = room->server_lr.value != room->server_lr.configured ? &room->server_lr : NULL;
    return fa_overrides_count(controls);
}

size_t fa_overrides_count(const fa_controls *controls)
{
    return controls->n_counts + controls->n_settings + (controls->server_lr != NULL);
}

static uint64_t count_in_force(const fa_controls *controls, const char *name, uint64_t configured)
{
    for (size_t i = 0; i < controls->n_counts; i++) {
        if (strcmp(controls->counts[i]->option, name) == 0 && controls->counts[i]->configured == configured) {
            return controls->counts[i]->value;
        }
    }
    return configured;
}

void fa_overrides_apply(const fa_run_options *configured, const fa_controls *controls, fa_run_options *config)
{
    for (const count_option *at = count_options; at < count_options + FA_COUNT(count_options); at++) {
        uint64_t value = count_in_force(controls, at->name, count_of(configured, at));
        memcpy((char *)config + at->field, &value, sizeof value);
    }
    const Fedagg__Store__RateOverride *rate = controls->server_lr;
    config->aggregate.optimizer.rate =
        rate && rate->configured == rate_of(configured) ? rate->value : configured->aggregate.optimizer.rate;
    config->settings = configured->settings;
    for (size_t i = 0; i < controls->n_settings; i++) {
        const Fedagg__Store__SettingOverride *row = controls->settings[i];
        const char *either = *row->value ? row->value : row->configured;
        if (strcmp(same_key(&configured->settings, either), row->configured) != 0) {
            continue;
        }
        remove_at(&config->settings, index_of(&config->settings, either));
        if (*row->value && config->settings.count < FA_MAX_REPEATS) {
            config->settings.items[config->settings.count++] = row->value;
        }
    }
}

void fa_overrides_reset(fa_controls *controls, const fa_text_list *reset)
{
    if (fa_text_list_has(reset, "server-lr")) {
        controls->server_lr = NULL;
    }
    for (size_t i = controls->n_counts; i-- > 0;) {
        Fedagg__Store__CountOverride *row = controls->counts[i];
        if (fa_text_list_has(reset, row->option)) {
            controls->counts[i] = controls->counts[--controls->n_counts];
            controls->counts[controls->n_counts] = row;
        }
    }
    for (size_t i = controls->n_settings; i-- > 0;) {
        Fedagg__Store__SettingOverride *row = controls->settings[i];
        if (fa_is_setting_reset(reset, *row->value ? row->value : row->configured)) {
            controls->settings[i] = controls->settings[--controls->n_settings];
            controls->settings[controls->n_settings] = row;
        }
    }
}

void fa_overrides_describe(const fa_controls *controls, char *text, size_t size)
{
    const char *comma = "";
    for (size_t i = 0; i < controls->n_counts; i++, comma = ", ") {
        const Fedagg__Store__CountOverride *row = controls->counts[i];
        if (strcmp(row->option, "round-timeout") == 0) {
            fa_text_append(text, size, "%s%s %s -> %s", comma, row->option,
                           fa_name_duration(row->configured).text, fa_name_duration(row->value).text);
        } else {
            fa_text_append(text, size, "%s%s %" PRIu64 " -> %" PRIu64, comma, row->option, row->configured,
                           row->value);
        }
    }
    for (size_t i = 0; i < controls->n_settings; i++, comma = ", ") {
        const Fedagg__Store__SettingOverride *row = controls->settings[i];
        fa_text_append(text, size, "%s%s %s", comma, *row->value ? "set" : "unset",
                       *row->value ? row->value : row->configured);
    }
    if (controls->server_lr) {
        fa_text_append(text, size, "%sserver-lr %s -> %s", comma,
                       fa_name_real(controls->server_lr->configured).text,
                       fa_name_real(controls->server_lr->value).text);
    }
}
