/* The catalog lists the daemon's runs, oldest first, and is stored in STATE/runs.json. Replacing that file is
 * the one step that commits a start, a stop or a deletion. Until the first of those there is no such file,
 * and the only run is the first. A catalog has no lock: the run table guards its own, and gives out copies.
 */
#pragma once

#include "server/store/state.h"

#define FA_FIRST_RUN "first" /* the run that `serve` itself describes, which lives in STATE */

enum {
    FA_MAX_RUN_NAME = 64,
    FA_MAX_RUNS = 1000,
};

typedef struct {
    char name[FA_MAX_RUN_NAME + 1];
    fa_digest_text id;   /* the first run's is empty until it ends */
    json_t *options;     /* texts of the form NAME=VALUE, or NULL; the catalog has a reference */
    uint64_t command_id; /* lets a repeated `run start` be recognised */
    bool is_stopped;

    /* These are set once the run has been stopped, or another run has followed it. */
    bool has_model;
    uint64_t version;
} fa_run_entry;

typedef struct {
    fa_run_entry *runs;
    size_t count;
    bool serves_last; /* otherwise no run is being served */
    /* Names a half-started or half-deleted run, which is not listed and whose files must go. It may be empty.
     */
    char to_delete[FA_MAX_RUN_NAME + 1];
} fa_catalog;

/* A name that passes is safe as one part of a path. */
bool fa_check_run_name(const char *name, fa_error *err);
bool fa_is_first_run(const char *name);
fa_path fa_run_directory(const char *home, const char *name);

bool fa_catalog_exists(const char *home);
/* Clear the result of these two even if they fail. A copy has room for one more run. */
bool fa_catalog_load(fa_catalog *catalog, const char *home, fa_error *err);
bool fa_catalog_copy(fa_catalog *copy, const fa_catalog *catalog, fa_error *err);
bool fa_catalog_save(const fa_catalog *catalog, const char *home, fa_error *err);
void fa_catalog_clear(fa_catalog *catalog);

/* Each gives NULL if there is none. */
fa_run_entry *fa_catalog_find(const fa_catalog *catalog, const char *name);
fa_run_entry *fa_catalog_served(const fa_catalog *catalog);

/* Adds the run to a fresh copy, as the one that is served. */
void fa_catalog_append(fa_catalog *catalog, const fa_run_entry *entry);
void fa_catalog_remove(fa_catalog *catalog, fa_run_entry *entry);
