/* STATE/options.json: the options that the daemon remembers, as server/run/options/remembered.h describes
 * them. The file belongs to the daemon rather than to one run, and is replaced whole. */
#pragma once

#include <jansson.h>

#include "core/fs.h"

#define FA_OPTIONS_FILE "options.json"

/* The caller gets a new reference. It fails with FA_NOT_FOUND if there is no file. */
json_t *fa_stored_options_load(const char *home, fa_error *err);
/* Atomic and durable. The caller must hold the directory's lock. */
bool fa_stored_options_save(const char *home, json_t *options, fa_error *err);
