#include "server/daemon/hooks.h"

#include <string.h>

#include "server/daemon/config/effects.h"
#include "server/daemon/memory_limit.h"
#include "server/daemon/resources.h"
#include "server/run/options/fixed.h"

static bool check_resources(const void *daemon, const fa_run_options *options, const fa_schema *schema,
                            fa_run_moment moment, fa_error *err)
{
    const fa_config *own = daemon;
    fa_config config = *own;
    config.run = *options;
    /* Scratch files go in the daemon's own directory, since a run's may be deleted. */
    config.run.state_dir = own->run.state_dir;
    return fa_resources_check(&config, schema, err) && fa_memory_limit_apply(&config, schema, moment, err);
}

/* Applies one NAME=VALUE. The values that an admin gives for a list replace the daemon's list. */
static bool apply_text(const char *text, fa_config *config, fa_error *err)
{
    const char *equals = text ? strchr(text, '=') : NULL;
    if (!equals) {
        return fa_fail(err, FA_INVALID, "expected an option as NAME=VALUE, got '%.80s'", text ? text : "");
    }
    fa_name name = fa_name_of("%.*s", (int)(equals - text), text);
    fa_option_cursor at;
    if (!fa_options_find(&fa_serve_syntax, name.text, &at)) {
        return fa_fail(err, FA_INVALID, "unknown option --%s; the nearest is --%s", name.text,
                       fa_options_nearest_key(&fa_serve_syntax, name.text));
    }
    if (!fa_is_run_option(at.option)) {
        return fa_fail(err, FA_INVALID, "--%s %s, so only `fedagg serve` takes it", name.text,
                       at.option->scope == FA_SCOPE_LOCAL ? "concerns the daemon"
                                                          : "names a file on the server");
    }
    bool ok = (fa_config_has(config, name.text) || fa_option_clear(at.option, config, err)) &&
              fa_option_set(at.option, equals + 1, config, err);
    config->file.given[at.number - 1] = equals + 1;
    return ok || fa_fail_within(err, "--%s", name.text);
}

/* Only a new run's options are checked for effect. A run in the catalog goes on with what it began with. */
static bool apply(const void *daemon, const json_t *texts, const json_t *fixed, bool is_new,
                  fa_run_options *options, fa_error *err)
{
    fa_config config = *(const fa_config *)daemon;
    config.run = *options;
    config.file = (fa_option_file){0};
    /* A quorum of the whole round follows the run's size, as it followed the daemon's. */
    if (options->aggregate.min_clients == options->aggregate.clients_per_round) {
        config.run.aggregate.min_clients = 0;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(texts); i++) {
        ok = apply_text(json_string_value(json_array_get(texts, i)), &config, err);
    }
    ok = ok && (!fixed || fa_fixed_restore(fixed, &config.run, err)) && fa_effects_set_aside(&config, err) &&
         (!is_new || fa_effects_check(&config, err)) && fa_config_finish_serve(&config, err);
    *options = config.run;
    return ok;
}

fa_daemon_hooks fa_hooks_for(const fa_config *config)
{
    return (fa_daemon_hooks){&fa_serve_syntax, check_resources, apply, config};
}
