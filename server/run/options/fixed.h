/* The options that are fixed for a run, as run.json holds them: each as it would be typed, or a list of
 * those. */
#pragma once

#include <jansson.h>

#include "server/run/options/options.h"

/* All but the model, and lists that are empty. */
json_t *fa_fixed_options(const fa_run_options *config, fa_error *err);

/* Gives `config` the stored values, which it borrows. An option that the run is too old to have gets its
 * default. */
bool fa_fixed_restore(const json_t *stored, fa_run_options *config, fa_error *err);

/* Whether that stored value is the option's default. */
bool fa_fixed_is_default(const char *name, const json_t *value);
