/* The options that are fixed for a run, as run.json holds them: each as it would be typed, or a list of
 * those. */
#pragma once

#include <jansson.h>

#include "server/daemon/config/config.h"

/* All but the model, and lists that are empty. */
json_t *fa_fixed_options(const fa_config *config, fa_error *err);

/* Gives `config` the stored values, which it borrows. An option that the run is too old to have gets its
 * default. */
bool fa_fixed_restore(const json_t *stored, fa_config *config, fa_error *err);
