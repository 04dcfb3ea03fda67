#include "server/run/options/public_options.h"

#include <string.h>

#include "core/checked.h"

void fa_public_options_set(fa_public_options *shown, const char *name, const char *value)
{
    size_t at = 0;
    while (at < shown->count && strcmp(shown->names[at].text, name) != 0) {
        at++;
    }
    if (at == FA_MAX_PUBLIC_OPTIONS) {
        return;
    }
    snprintf(shown->names[at].text, sizeof shown->names[at].text, "%s", name);
    snprintf(shown->values[at].text, sizeof shown->values[at].text, "%s", value);
    shown->entries[at] = (Fedagg__V1__Status__SettingsEntry)FEDAGG__V1__STATUS__SETTINGS_ENTRY__INIT;
    shown->entries[at].key = shown->names[at].text;
    shown->entries[at].value = shown->values[at].text;
    shown->list[at] = &shown->entries[at];
    shown->count = fa_max(shown->count, at + 1);
}

void fa_public_options_describe(fa_public_options *shown, const fa_run_options *config)
{
    fa_run_options effective = *config;
    effective.aggregate.optimizer = fa_optimizer_resolve(&config->aggregate.optimizer);
    static const char *const options[] = {
        "aggregator",      "trim-fraction", "byzantine",     "krum-keep",
        "population",      "clip-norm",     "max-weight",    "optimizer",
        "server-lr",       "beta1",         "beta2",         "tau",
        "bias-correction", "mode",          "max-staleness", "staleness-exponent",
        "cohort",          "over-select",   "dp-noise",      "dp-epsilon",
        "dp-delta",        "evaluate-every"};
    shown->count = 0;
    for (size_t i = 0; i < FA_COUNT(options); i++) {
        fa_option_cursor at;
        if (!fa_dependency_of(&effective, options[i]).has_effect ||
            !fa_options_find(config->daemon.syntax, options[i], &at)) {
            continue;
        }
        /* An option whose default is implied, such as --krum-keep, has no value to tell until it is given. */
        fa_name value = fa_option_spell(at.option, &effective);
        if (!at.option->implied || strcmp(value.text, "0") != 0) {
            fa_public_options_set(shown, options[i], value.text);
        }
    }
}

void fa_public_options_refresh(fa_public_options *shown, const fa_run_options *config)
{
    for (size_t i = 0; i < shown->count; i++) {
        if (strcmp(shown->names[i].text, "server-lr") == 0) {
            shown->values[i] = fa_name_real(fa_optimizer_resolve(&config->aggregate.optimizer).rate);
        }
    }
}
