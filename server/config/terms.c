#include "server/config/terms.h"

#include <string.h>

#include "core/checked.h"
#include "server/rules/optimizer.h"
#include "server/rules/robust/robust.h"

void fa_terms_set(fa_terms *terms, const char *name, const char *value)
{
    size_t at = 0;
    while (at < terms->count && strcmp(terms->names[at].text, name) != 0) {
        at++;
    }
    if (at == FA_MAX_TERMS) {
        return;
    }
    snprintf(terms->names[at].text, sizeof terms->names[at].text, "%s", name);
    snprintf(terms->values[at].text, sizeof terms->values[at].text, "%s", value);
    terms->entries[at] = (Fedagg__V1__Status__SettingsEntry)FEDAGG__V1__STATUS__SETTINGS_ENTRY__INIT;
    terms->entries[at].key = terms->names[at].text;
    terms->entries[at].value = terms->values[at].text;
    terms->list[at] = &terms->entries[at];
    terms->count = fa_max(terms->count, at + 1);
}

void fa_terms_describe(fa_terms *terms, const fa_config *config)
{
    fa_config effective = *config;
    effective.optimizer = fa_optimizer_resolve(&config->optimizer);
    const fa_optimizer_options *optimizer = &effective.optimizer;
    const fa_rule *rule = fa_rule_of(config);
    const struct {
        const char *option;
        bool applies;
    } rows[] = {
        {"aggregator", true},
        {"trim-fraction", rule == &fa_rule_trimmed_mean},
        {"byzantine", rule == &fa_rule_krum || rule == &fa_rule_multi_krum || rule == &fa_rule_bulyan},
        {"krum-keep", rule == &fa_rule_multi_krum && config->krum_keep > 0},
        {"population", rule->has_controls && config->population > 0},
        {"clip-norm", true},
        {"max-weight", true},
        {"optimizer", true},
        {"server-lr", fa_optimizer_heeds(optimizer, "server-lr")},
        {"beta1", fa_optimizer_heeds(optimizer, "beta1")},
        {"beta2", fa_optimizer_heeds(optimizer, "beta2")},
        {"tau", fa_optimizer_heeds(optimizer, "tau")},
        {"bias-correction", fa_optimizer_heeds(optimizer, "bias-correction")},
        {"mode", true},
        {"max-staleness", config->mode == FA_MODE_ASYNC},
        {"staleness-exponent", config->mode == FA_MODE_ASYNC},
        {"cohort", true},
        {"over-select", config->cohort.on},
        {"dp-noise", true},
        {"dp-epsilon", config->privacy.noise > 0},
        {"dp-delta", config->privacy.noise > 0},
        {"evaluate-every", true},
    };
    terms->count = 0;
    for (size_t i = 0; i < FA_COUNT(rows); i++) {
        fa_option_cursor at = {0};
        if (rows[i].applies && fa_options_find(&fa_serve_syntax, rows[i].option, &at)) {
            fa_terms_set(terms, rows[i].option, fa_option_spell(at.option, &effective).text);
        }
    }
}
