/* The options that cannot change once a run has begun, as run.json stores them: a JSON object that maps each
 * name to a value of server/base/options/json.h. Any thread may call these functions, and the caller owns
 * each object that they return. */
#pragma once

#include "server/run/options/options.h"
#include "server/store/state.h"

/* Returns all the fixed options, except the model and lists that are empty. */
json_t *fa_fixed_options(const fa_run_options *options, fa_error *err);

/* Returns the same with the fingerprint of `model`, if that is not NULL, and without the inherited options
 * that were not given. A stored run keeps its own value of whatever is left out. */
json_t *fa_fixed_asked_for(const fa_run_options *options, const fa_model *model, fa_error *err);

/* Fails if the run in `state` began with another value of any option in `asked`. */
bool fa_fixed_check(json_t *asked, const fa_run_options *options, const fa_state *state, fa_error *err);

/* Gives `options` the stored values, which it borrows. An option that the run is too old to have gets its
 * default. */
bool fa_fixed_restore(const json_t *stored, fa_run_options *options, fa_error *err);

/* Whether that stored value is the option's default. */
bool fa_fixed_is_default(const fa_option *option, const json_t *value);
