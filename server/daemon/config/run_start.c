/* Reads the options that an admin gives for a run, with `fedagg run start`. */
#include <stdlib.h>
#include <string.h>

#include "server/daemon/config/effects.h"
#include "server/daemon/config/scope.h"
#include "server/run/options/fixed.h"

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
bool fa_config_apply_for_run(const void *daemon, const json_t *texts, const json_t *fixed,
                             fa_run_options *options, fa_error *err)
{
    fa_config config = *(const fa_config *)daemon;
    config.run = *options;
    config.file = (fa_option_file){0};
    /* It follows the run's size as it did the daemon's. */
    if (config.run.aggregate.min_clients == config.run.aggregate.clients_per_round) {
        config.run.aggregate.min_clients = 0;
    }
    bool ok = apply(texts, &config, err) && (!fixed || fa_fixed_restore(fixed, &config.run, err)) &&
              fa_effects_set_aside(&config, err) && (fixed || fa_effects_check(&config, err)) &&
              fa_config_finish_serve(&config, err);
    *options = config.run;
    return ok;
}
