/* Published versions of the model: files in STATE/models, which never change. */
#pragma once

#include <stdatomic.h>

#include "server/model/schema.h"
#include "server/store/state.h"

typedef struct {
    double peak;         /* its largest magnitude, if it is an unfrozen float */
    uint64_t changed_in; /* the last version that changed it */
} fa_tensor_notes;

/* The digest of a download that is not the version's data as it is stored. Any thread may work it out. The
 * first to set `is_claimed` stores it, and then sets `is_ready`. */
typedef struct {
    atomic_bool is_claimed, is_ready;
    fa_digest digest;
} fa_download_digest;

/* An open version. Downloads share its descriptor, so it outlives the pruning of its file. */
typedef struct {
    atomic_size_t references;
    uint64_t number;
    int fd;
    uint64_t data_offset;
    fa_digest digest;                       /* of its tensors' bytes */
    fa_tensor_notes *notes;                 /* one for each tensor, if an update may train on it; else NULL */
    fa_download_digest download_digests[2]; /* for clients that do not take roles, and for those that do */
} fa_version;

/* Writes the schema's values as that version, atomically and durably. */
fa_version *fa_version_save(const fa_state *state, const fa_schema *schema, uint64_t number, fa_error *err);

/* Opens a version's file, after checking that it belongs to this run, and gives `model` its tensors. */
fa_version *fa_version_open(const fa_state *state, uint64_t number, fa_model **model, fa_error *err);

/* The same for a download, which needs no more of the file's header than its metadata. */
fa_version *fa_version_reopen(const fa_state *state, const fa_schema *schema, uint64_t number, fa_error *err);

/* Whether these are the bytes that were published. */
bool fa_version_check(const fa_version *version, const fa_state *state, const fa_model *model, fa_error *err);

fa_version *fa_version_retain(fa_version *version);
void fa_version_release(fa_version *version); /* accepts NULL */

/* `found` is false if there is none. It is an error if the link to the newest shows that a later one has
 * gone. */
bool fa_version_find_newest(const fa_state *state, bool *found, uint64_t *number, fa_error *err);

typedef struct {
    uint64_t newest, keep; /* the last `keep` versions stay; all of them if it is 0 */
    const uint64_t *spared;
    size_t spared_count;
} fa_retention;

/* With each version goes its optimiser's state. */
void fa_version_prune(const fa_state *state, const fa_retention *retention);

bool fa_version_parse_name(const char *name, uint64_t *number);
