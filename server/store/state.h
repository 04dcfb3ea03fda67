/* The state directory: its lock, its manifest, and the names of the files in it.
 * docs/reference/state-directory.md has the map. One thread opens an fa_state and begins its run. After that
 * it does not change, so any thread may read it. */
#pragma once

#include <jansson.h>

#include "core/digest.h"
#include "core/fs.h"
#include "server/store/lock.h"

enum {
    FA_STATE_FORMAT = 2,
    /* The same with `first_version`, so that no older fedagg takes the run for its own. */
    FA_RELAY_FORMAT = 3,
};

#define FA_ACCOUNT_FILE "privacy.account"

typedef struct {
    fa_path root, models, rounds, journal;
    fa_lock *lock; /* NULL after fa_state_peek */

    bool has_run;
    bool is_id_promised; /* `run_id` was set before there was a model, and the run begins with it */
    fa_digest_text run_id;
    uint64_t salt; /* of the records' checksums; clients never learn it */
    json_t *fixed; /* the options that the run was started with */

    bool is_relay;          /* the run is a parent's, and has its id */
    uint64_t first_version; /* at which a relay joined it */
} fa_state;

/* Locks the directory, and reads the manifest if there is one. */
bool fa_state_open(fa_state *state, const char *path, fa_lock_purpose purpose, fa_error *err);
/* The same with no lock, for a directory that the caller's own lock covers. */
bool fa_state_peek(fa_state *state, const char *path, fa_error *err);
void fa_state_close(fa_state *state); /* after either, even if it failed */

/* Fails if a run has left files here. Ask before beginning one. */
bool fa_state_check_unused(fa_state *state, fa_error *err);
bool fa_state_begin_run(fa_state *state, json_t *fixed, fa_error *err);
bool fa_state_join_run(fa_state *state, json_t *fixed, const char *run_id, uint64_t version, fa_error *err);

/* For replicas, which share one manifest. Free its text. */
char *fa_state_export_run(const fa_state *state, fa_error *err);
bool fa_state_import_run(fa_state *state, const char *manifest, fa_error *err);
/* Removes a run that has never been started. */
bool fa_state_forget_run(fa_state *state, fa_error *err);

fa_path fa_model_path(const fa_state *state, uint64_t version);
fa_path fa_history_path(const fa_state *state);
fa_path fa_evaluations_path(const fa_state *state);
fa_path fa_ledger_path(const fa_state *state, uint64_t round);
fa_path fa_segment_path(const fa_state *state, uint64_t round, uint64_t segment);
fa_path fa_checkpoint_path(const fa_state *state, uint64_t round);

/* Reads the digits at the start of a file's name. Returns what follows them, or "" if there are none. */
const char *fa_parse_file_number(const char *name, uint64_t *number);
bool fa_parse_segment_name(const char *name, uint64_t *round, uint64_t *segment);

/* The caller owns the document. Loading fails with FA_NOT_FOUND if there is no file. Saving is atomic, adds
 * Jansson's `flags`, and takes NULL for a lack of memory. */
json_t *fa_json_load(const char *path, fa_error *err);
bool fa_json_save(const char *path, const json_t *document, size_t flags, fa_error *err);

/* Removes a file, which need not exist, and syncs the directory that held it. */
bool fa_remove_durably(const fa_path *directory, fa_path path, fa_error *err);
/* Removes the files of a directory that `is_waste` picks. What cannot be removed is left for next time. */
void fa_sweep(const fa_path *directory, bool (*is_waste)(const void *context, const char *name),
              const void *context);
bool fa_is_temp_file(const void *unused, const char *name);
