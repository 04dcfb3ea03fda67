/* STATE/run.controls: what admins have changed in the run, as one record that is replaced whole. Whoever
 * loads the controls owns them, and only the thread that applies commands saves them. */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/store/state.h"

typedef Fedagg__Store__Controls fa_controls;

/* Returns empty controls if there is no file. */
fa_controls *fa_controls_load(const fa_state *state, fa_error *err);
/* Replaces the file atomically and durably. */
bool fa_controls_save(const fa_state *state, const fa_controls *controls, fa_error *err);
void fa_controls_free(fa_controls *controls); /* accepts NULL */

/* Whether the name is blocked. `place` gets where it is in the list, or would go. */
bool fa_controls_find_blocked(const fa_controls *controls, const char *name, size_t *place);

/* Returns the rounds of training behind a version: its number, less those that rollbacks have undone or
 * replaced. */
uint64_t fa_controls_steps(const fa_controls *controls, uint64_t version);
/* Returns the version that the last rollback published, or 0. */
uint64_t fa_controls_last_rollback(const fa_controls *controls);
/* Whether any version after `version`, up to `newest`, came from training rather than from a rollback. */
bool fa_controls_has_trained_since(const fa_controls *controls, uint64_t version, uint64_t newest);
