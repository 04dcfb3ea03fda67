#include "server/run/table/run_config.h"

#include <stdlib.h>

static fa_run_config *create(const fa_run_options *daemon, const char *name, json_t *options,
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
    setup->config = *daemon;
    setup->config.model = NULL;
    setup->config.state_dir = setup->directory.text;
    const fa_daemon_hooks *hooks = &daemon->daemon;
    if (!hooks->apply(hooks->context, options, setup->fixed, &setup->config, err)) {
        fa_run_config_free(setup);
        return NULL;
    }
    return setup;
}

fa_run_config *fa_run_config_create(const fa_run_options *daemon, const char *name, json_t *options,
                                    fa_error *err)
{
    return create(daemon, name, options, NULL, err);
}

fa_run_config *fa_run_config_restore(const fa_run_options *daemon, const fa_run_entry *listing, fa_error *err)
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
