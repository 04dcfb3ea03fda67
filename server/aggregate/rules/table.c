/* Every aggregation rule. */
#include <string.h>

#include "server/aggregate/rules/rule.h"

extern const fa_rule fa_rule_median, fa_rule_trimmed_mean, fa_rule_krum, fa_rule_multi_krum, fa_rule_bulyan,
    fa_rule_external, fa_rule_scaffold, fa_rule_fednova, fa_rule_lora, fa_rule_masked;

/* The weighted mean is what folding gives by itself. */
static const fa_rule fedavg = {
    .reproducible = true, .takes_stale = true, .takes_sums = true, .takes_noise = true};

typedef struct {
    const char *name;
    const fa_rule *rule;
} rule_row;

static const rule_row rows[] = {
    {"fedavg", &fedavg},
    {"median", &fa_rule_median},
    {"trimmed-mean", &fa_rule_trimmed_mean},
    {"krum", &fa_rule_krum},
    {"multi-krum", &fa_rule_multi_krum},
    {"bulyan", &fa_rule_bulyan},
    {"external", &fa_rule_external},
    {"scaffold", &fa_rule_scaffold},
    {"fednova", &fa_rule_fednova},
    {"lora", &fa_rule_lora},
};

const fa_registry fa_rules = FA_REGISTRY("aggregator", rows);

const fa_rule *fa_rule_of(const fa_aggregate_options *options)
{
    const rule_row *found = fa_registry_find(&fa_rules, options->aggregator);
    return options->secure.on && found->rule->takes_sums ? &fa_rule_masked : found->rule;
}

fa_name fa_rule_option(const fa_aggregate_options *options)
{
    return fa_rule_of(options)->is_masked ? (fa_name){"--secure-aggregation"}
                                          : fa_name_of("--aggregator %s", options->aggregator);
}

uint64_t fa_rule_update_bytes(const fa_aggregate_options *options, const fa_schema *schema)
{
    const fa_rule *rule = fa_rule_of(options);
    return rule->update_bytes ? rule->update_bytes(schema) : schema->bytes;
}

bool fa_rule_uses_option(const fa_rule *rule, const char *option)
{
    const char *const *name = rule->own_options;
    while (*name && strcmp(*name, option) != 0) {
        name++;
    }
    return *name != NULL;
}
