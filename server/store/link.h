/* models/latest.safetensors and models/best.safetensors, the names under which users find a version.
 *
 * Each is a symbolic link. On a file system without those it is a hard link, and without those too a copy.
 * Only one thread may set a given name, and any thread may read it. */
#pragma once

#include "server/store/state.h"

#define FA_LATEST "latest"
#define FA_BEST "best"

/* Makes models/NAME.safetensors give that version, in one step. */
bool fa_link_set(const fa_state *state, const char *name, uint64_t version, fa_error *err);

/* Returns whether models/NAME.safetensors gives a version of this run, and which. */
bool fa_link_read(const fa_state *state, const char *name, uint64_t *version);
