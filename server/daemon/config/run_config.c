#include "server/daemon/config/run_config.h"

#include <stdlib.h>
#include <string.h>

#include "server/daemon/config/effects.h"
#include "server/daemon/config/fixed.h"
#include "server/daemon/config/scope.h"

static bool parse_pair(const char *text, fa_option_pair *pair, fa_error *err)
{
    const char *equals = text ? strchr(text, '=') : NULL;
    if (!equals) {
        return fa_fail(err, FA_INVALID, "expected an option as NAME=VALUE, got '%.80s'", text ? text : "");
    }
    fa_name name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)(equals - text), text);
    fa_option_cursor at;
    if (!fa_options_find(&fa_serve_syntax, name.text, &at)) {
        return fa_fail(err, FA_INVALID, "unknown option --%s; the nearest is --%s", name.text,
                       fa_options_nearest_key(&fa_serve_syntax, name.text));
    }
    *pair = (fa_option_pair){at.option->name, equals + 1};
    return fa_is_run_option(at.option) ||
           fa_fail(err, FA_INVALID, "--%s %s, so only `fedagg serve` takes it", name.text,
                   at.option->scope == FA_SCOPE_LOCAL ? "concerns the daemon" : "names a file on the server");
}

static bool apply(const json_t *options, fa_config *config, fa_error *err)
{
    size_t count = json_array_size(options);
    fa_option_pair *pairs = calloc(count + 1, sizeof *pairs);
    bool ok = pairs || fa_fail_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        ok = parse_pair(json_string_value(json_array_get(options, i)), &pairs[i], err);
    }
    ok = ok && fa_options_apply(&fa_serve_syntax, pairs, count, config, err);
    free(pairs);
    return ok;
}

/* Only a new run's options are checked for effect. A listed one goes on with what it began with. */
static bool fill(fa_run_config *setup, const fa_config *daemon, bool is_new, fa_error *err)
{
    fa_config *config = &setup->config;
    *config = *daemon;
    memset(config->file.given, 0, sizeof config->file.given);
    config->file.unclear_setting = NULL;
    config->model = NULL;
    config->state_dir = setup->directory.text;
    /* It follows the run's size as it did the daemon's. */
    if (config->min_clients == config->clients_per_round) {
        config->min_clients = 0;
    }
    return apply(setup->options, config, err) &&
           (!setup->fixed || fa_fixed_restore(setup->fixed, config, err)) &&
           fa_effects_set_aside(config, err) && (!is_new || fa_effects_check(config, err)) &&
           fa_config_finish_serve(config, err);
}

static fa_run_config *create(const fa_config *daemon, const char *name, json_t *options,
                             const fa_state *stored, fa_error *err)
{
    fa_run_config *setup = malloc(sizeof *setup);
    if (!setup) {
        fa_fail_memory(err);
        return NULL;
    }
    setup->directory = fa_run_directory(daemon->state_dir, name);
    setup->options = json_incref(options);
    setup->fixed = stored ? json_incref(stored->fixed) : NULL;
    if (!fill(setup, daemon, !stored, err)) {
        fa_run_config_free(setup);
        return NULL;
    }
    return setup;
}

fa_run_config *fa_run_config_create(const fa_config *daemon, const char *name, json_t *options, fa_error *err)
{
    return create(daemon, name, options, NULL, err);
}

fa_run_config *fa_run_config_restore(const fa_config *daemon, const fa_run_entry *listing, fa_error *err)
{
    fa_state state;
    fa_run_config *setup = fa_state_peek(&state, fa_run_directory(daemon->state_dir, listing->name).text, err)
                               ? create(daemon, listing->name, listing->options, &state, err)
                               : NULL;
    fa_state_close(&state);
    return setup;
}

void fa_run_config_free(fa_run_config *setup)
{
    if (setup) {
        json_decref(setup->options);
        json_decref(setup->fixed);
        free(setup);
    }
}
