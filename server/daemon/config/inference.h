/* Works out which options a run had from its own files, for a directory with no options.json: one from
 * an earlier release, or a copy of runs/NAME. It only reads files. Only the main thread calls it,
 * before the daemon starts. */
#pragma once

#include "server/daemon/config/config.h"
#include "server/store/state.h"

/* Adds to `options`, a set as in server/run/options/remembered.h. `config` has what this start was given.
 */
bool fa_infer_options(const fa_state *state, const fa_config *config, json_t *options, fa_error *err);
