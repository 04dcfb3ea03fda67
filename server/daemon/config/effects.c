#include "server/daemon/config/effects.h"

#include <string.h>

bool fa_effects_set_aside(fa_config *config, fa_error *err)
{
    bool ok = true;
    for (fa_option_cursor at = {0}; ok && fa_options_next(&fa_serve_syntax, &at);) {
        const char *name = at.option->name;
        if (at.option->scope == FA_SCOPE_ADJUSTABLE && !fa_dependency_of(&config->run, name).has_effect &&
            !fa_config_has(config, name)) {
            ok = fa_option_clear(at.option, config, err);
        }
    }
    return ok;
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
    bool is_replica = config->cluster.endpoints != NULL;
    const fa_dependency rows[] = {
        {"cluster-name", is_replica, .needs = "--cluster"},
        {"cluster-lease", is_replica, .needs = "--cluster"},
        {"away-limit", is_replica, .needs = "--cluster"},
        {"cost-log-limit", config->meter.log_path != NULL, .needs = "--cost-log"},
    };
    for (fa_option_cursor at = {0}; fa_options_next(&fa_serve_syntax, &at);) {
        const fa_dependency *local =
            fa_registry_find(&(fa_registry)FA_REGISTRY("option", rows), at.option->name);
        fa_dependency row = local ? *local : fa_dependency_of(&config->run, at.option->name);
        if (fa_config_has(config, row.option) && !(is_replica && row.needs_adjustable) &&
            !fa_dependency_check(row, err)) {
            return false;
        }
    }
    if (fa_config_has(config, "cohort") && !config->run.cohort.on && config->run.cohort.roster) {
        return fa_fail(err, FA_INVALID,
                       "--cohort=false has no effect with --roster, which always selects a cohort");
    }
    return check_settings(config, err) && (is_replica || fa_run_options_check_population(&config->run, err));
}
