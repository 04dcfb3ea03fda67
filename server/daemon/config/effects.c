#include "server/daemon/config/effects.h"

#include <string.h>

#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/rules/robust/robust.h"
#include "server/run/options/remembered.h"

typedef struct {
    const char *option;
    bool has_effect;
    const char *needs; /* NULL if the option's own module refuses it, with more detail */
} dependency;

typedef struct {
    dependency rows[20];
} dependencies;

static dependencies dependencies_of(const fa_config *config)
{
    const fa_rule *rule = fa_rule_of(&config->run.aggregate);
    const fa_optimizer_options *optimizer = &config->run.aggregate.optimizer;
    bool is_async = config->run.aggregate.mode == FA_MODE_ASYNC;
    bool has_cohort = config->run.cohort.on || config->run.cohort.roster;
    bool is_replica = config->cluster.endpoints != NULL;
    return (dependencies){{
        {"trim-fraction", rule == &fa_rule_trimmed_mean, "--aggregator trimmed-mean"},
        {"byzantine", rule == &fa_rule_krum || rule == &fa_rule_multi_krum || rule == &fa_rule_bulyan,
         "--aggregator krum, multi-krum or bulyan"},
        {"krum-keep", rule == &fa_rule_multi_krum, "--aggregator multi-krum"},
        {"population", rule->has_controls, "--aggregator scaffold"},
        {"server-lr", fa_optimizer_uses_option(optimizer, "server-lr")},
        {"beta1", fa_optimizer_uses_option(optimizer, "beta1")},
        {"beta2", fa_optimizer_uses_option(optimizer, "beta2")},
        {"tau", fa_optimizer_uses_option(optimizer, "tau")},
        {"bias-correction", fa_optimizer_uses_option(optimizer, "bias-correction")},
        {"max-staleness", is_async, "--mode async"},
        {"staleness-exponent", is_async, "--mode async"},
        {"seed", config->run.cohort.roster != NULL, "--roster"},
        {"over-select", has_cohort, "--cohort or --roster"},
        {"abandon-after", has_cohort || config->run.hold, "--cohort, --roster or --hold"},
        {"dp-epsilon", config->run.aggregate.privacy.noise > 0},
        {"dp-delta", config->run.aggregate.privacy.noise > 0, "--dp-noise"},
        {"min-improvement", config->run.stop_after_stalled > 0 || config->run.min_improvement == 0,
         "--stop-after-stalled"},
        {"cluster-name", is_replica, "--cluster"},
        {"cluster-lease", is_replica, "--cluster"},
        {"away-limit", is_replica, "--cluster"},
    }};
}

bool fa_has_effect(const fa_config *config, const char *option)
{
    const dependencies all = dependencies_of(config);
    for (const dependency *row = all.rows; row < all.rows + FA_COUNT(all.rows); row++) {
        if (strcmp(row->option, option) == 0) {
            return row->has_effect;
        }
    }
    return true;
}

bool fa_effects_set_aside(fa_config *config, fa_error *err)
{
    const dependencies all = dependencies_of(config);
    bool ok = true;
    for (const dependency *row = all.rows; ok && row < all.rows + FA_COUNT(all.rows); row++) {
        fa_option_cursor at;
        if (!row->has_effect && !fa_config_has(config, row->option) &&
            fa_options_find(&fa_serve_syntax, row->option, &at) && at.option->scope == FA_SCOPE_ADJUSTABLE) {
            ok = fa_remembered_clear(&at, &config->run, err);
        }
    }
    return ok;
}

static bool check_population(const fa_config *config, fa_error *err)
{
    return !fa_rule_of(&config->run.aggregate)->has_controls || !config->run.cohort.on ||
           config->run.cohort.roster || config->run.aggregate.population > 0 ||
           fa_fail(err, FA_INVALID,
                   "--aggregator scaffold with --cohort needs --population or --roster: the control variate "
                   "is a mean over all clients, so the daemon must know how many there are");
}

static bool check_settings(const fa_config *config, fa_error *err)
{
    const fa_option_file *file = &config->file;
    for (size_t i = 0; fa_config_has(config, "set") && i < config->run.settings.count; i++) {
        const char *setting = config->run.settings.items[i];
        if (!fa_setting_check(setting, err)) {
            return file->unclear_setting && strcmp(file->unclear_setting, setting) == 0
                       ? fa_fail_within(err, "%s, line %zu: set", file->path, file->unclear_line)
                       : fa_fail_within(err, "--set");
        }
    }
    return true;
}

bool fa_effects_check(const fa_config *config, fa_error *err)
{
    const dependencies all = dependencies_of(config);
    for (const dependency *row = all.rows; row < all.rows + FA_COUNT(all.rows); row++) {
        if (!row->has_effect && row->needs && fa_config_has(config, row->option)) {
            return fa_fail(err, FA_INVALID, "--%s has no effect without %s; add that, or leave it out",
                           row->option, row->needs);
        }
    }
    if (fa_config_has(config, "cost-log-limit") && !config->meter.log_path) {
        return fa_fail(err, FA_INVALID,
                       "--cost-log-limit has no effect without --cost-log; add that, or leave it out");
    }
    if (fa_config_has(config, "cohort") && !config->run.cohort.on && config->run.cohort.roster) {
        return fa_fail(err, FA_INVALID,
                       "--cohort=false has no effect with --roster, which always selects a cohort");
    }
    return check_settings(config, err) && check_population(config, err);
}
