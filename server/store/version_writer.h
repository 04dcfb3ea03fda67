/* Writes the schema's values as a version. It can take the first values while later ones are still being
 * computed, so each byte is hashed and written while it is in the CPU's cache. The file has a temporary name
 * until the writer finishes.
 *
 * A writer borrows the schema. One thread at a time may use it, and that thread waits for the disk. */
#pragma once

#include "server/model/schema.h"
#include "server/store/state.h"

#define FA_META_DIGEST FA_META_PREFIX "digest"
#define FA_META_HEADER FA_META_PREFIX "header"
#define FA_META_FORMAT FA_META_PREFIX "format"

typedef struct fa_version_writer fa_version_writer;

fa_version_writer *fa_version_writer_create(const fa_state *state, const fa_schema *schema, uint64_t number,
                                            fa_error *err);

/* Takes the file's room now, if the file system can. In tmpfs, that is more than half the work of writing. */
void fa_version_writer_reserve(fa_version_writer *writer);

/* Says that the values before byte `end` are final. A write that fails is reported by
 * fa_version_writer_finish, so the caller's pass over the model never has to stop halfway. */
void fa_version_writer_advance(fa_version_writer *writer, uint64_t end);

/* Writes the remaining values, syncs the file and gives it its name. `digest` gets the digest of the values.
 * It frees the writer, even if it fails. */
bool fa_version_writer_finish(fa_version_writer *writer, fa_digest *digest, fa_error *err);

/* Removes the file, and frees the writer. Accepts NULL. */
void fa_version_writer_abandon(fa_version_writer *writer);
