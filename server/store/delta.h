/* The delta that leads to a version from the one before it: a file beside that version's. It is written after
 * the version, and nothing depends on it, because without it a client downloads the whole version. Any thread
 * may call these functions, but they wait for the disk. */
#pragma once

#include "server/model/version.h"
#include "server/store/state.h"

fa_path fa_delta_path(const fa_state *state, uint64_t version);
bool fa_delta_parse_name(const char *name, uint64_t *version);

/* Returns the size of each delta's file, or 0 if the run has none. */
uint64_t fa_delta_file_bytes(const fa_schema *schema);

/* Returns a tensor's part of the delta, which need only last until the next call; or NULL after a failure. */
typedef const void *fa_delta_parts(void *context, const fa_entry *entry, fa_error *err);

/* Writes the file atomically and durably. */
bool fa_delta_save(const fa_state *state, const fa_schema *schema, uint64_t version, fa_delta_parts *parts,
                   void *context, fa_error *err);

/* Gives the version the files of the last `count` deltas that lead to it. Returns whether it has them all. */
bool fa_delta_open_chain(const fa_state *state, const fa_schema *schema, fa_version *version, size_t count);

/* Whether the file has the bytes that were written. */
bool fa_delta_check(const fa_state *state, uint64_t version, fa_error *err);
