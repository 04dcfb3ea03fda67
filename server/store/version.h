/* Saves, opens and prunes the published versions of the model, which are files in STATE/models that never
 * change. The caller gets one reference to each version that is returned. Any thread may call these, but they
 * wait for the disk. */
#pragma once

#include "server/model/schema.h"
#include "server/model/version.h"
#include "server/store/version_writer.h"

/* Writes the schema's values as that version, atomically and durably. */
fa_version *fa_version_save(const fa_state *state, const fa_schema *schema, uint64_t number, fa_error *err);
/* The same, with a writer that was created with these arguments. It frees the writer, even if it fails. */
fa_version *fa_version_complete(const fa_state *state, const fa_schema *schema, uint64_t number,
                                fa_version_writer *writer, fa_error *err);

/* Opens a version's file, after checking that it belongs to this run, and gives `model` its tensors. */
fa_version *fa_version_open(const fa_state *state, uint64_t number, fa_model **model, fa_error *err);

/* Opens a version for a download, which needs no more of the file's header than its metadata. */
fa_version *fa_version_reopen(const fa_state *state, const fa_schema *schema, uint64_t number, fa_error *err);

/* Whether these are the bytes that were published. */
bool fa_version_check(const fa_version *version, const fa_state *state, const fa_model *model, fa_error *err);

/* `found` is false if there is none. It is an error if the link to the newest shows that a later one has
 * gone. */
bool fa_version_find_newest(const fa_state *state, bool *found, uint64_t *number, fa_error *err);

typedef struct {
    uint64_t newest, keep; /* the last `keep` versions stay; all of them if it is 0 */
    const uint64_t *spared;
    size_t spared_count;
} fa_retention;

/* Removes the versions that are not to stay, each with its optimiser's state and its delta. */
void fa_version_prune(const fa_state *state, const fa_retention *retention);

bool fa_version_parse_name(const char *name, uint64_t *number);
