/* STATE/runs.json: the daemon's runs, oldest first. Replacing that file is the one step that commits a start,
 * a stop or a deletion. Until the first of those there is no such file, and the only run is the first. */
#pragma once

#include "server/store/state.h"

#define FA_FIRST_RUN "first" /* the run that `serve` itself describes, which lives in STATE */

enum {
    FA_MAX_RUN_NAME = 64,
    FA_MAX_RUNS = 1000,
};

typedef struct {
    char name[FA_MAX_RUN_NAME + 1];
    fa_digest_text id; /* the first run's is empty until it ends */
    json_t *options;   /* texts of the form NAME=VALUE, or NULL; the catalog's own */
    uint64_t order_id; /* of the call that started it */
    bool is_stopped;

    /* Once it has been stopped, or another run has followed it. */
    bool has_model;
    uint64_t version;
} fa_run_entry;

typedef struct {
    fa_run_entry *runs;
    size_t count;
    bool serves_last; /* otherwise no run is being served */
    /* A run that is not listed, and whose files are to go: half begun, or half deleted. Or empty. */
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

/* To a fresh copy, as the run that is served. */
void fa_catalog_append(fa_catalog *catalog, const fa_run_entry *listing);
void fa_catalog_remove(fa_catalog *catalog, fa_run_entry *listing);
