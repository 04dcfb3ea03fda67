#include "server/run/table/run_config.h"

#include <stdlib.h>

static fa_run_config *create(const fa_run_options *daemon, const char *name, json_t *options,
                             const fa_state *stored, fa_error *err)
{
    fa_run_config *run_config = malloc(sizeof *run_config);
    if (!run_config) {
        fa_fail_memory(err);
        return NULL;
    }
    run_config->directory = fa_run_directory(daemon->state_dir, name);
    run_config->options = json_incref(options);
    run_config->fixed = stored ? json_incref(stored->fixed) : NULL;
    run_config->config = *daemon;
    run_config->config.model = NULL;
    run_config->config.state_dir = run_config->directory.text;
    const fa_daemon_hooks *hooks = &daemon->daemon;
    if (!hooks->apply(hooks->context, options, run_config->fixed, !stored, &run_config->config, err)) {
        fa_run_config_free(run_config);
        return NULL;
    }
    return run_config;
}

fa_run_config *fa_run_config_create(const fa_run_options *daemon, const char *name, json_t *options,
                                    fa_error *err)
{
    return create(daemon, name, options, NULL, err);
}

fa_run_config *fa_run_config_restore(const fa_run_options *daemon, const fa_run_entry *entry, fa_error *err)
{
    fa_state state;
    fa_run_config *run_config =
        fa_state_peek(&state, fa_run_directory(daemon->state_dir, entry->name).text, err)
            ? create(daemon, entry->name, entry->options, &state, err)
            : NULL;
    fa_state_close(&state);
    return run_config;
}

void fa_run_config_free(fa_run_config *run_config)
{
    if (run_config) {
        json_decref(run_config->options);
        json_decref(run_config->fixed);
        free(run_config);
    }
}
