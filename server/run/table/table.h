/* The run table owns the daemon's runs: the catalog of all of them, and a slot (run/slot.h) for each that is
 * being served. It has one slot. Whoever uses a run acquires its slot here, and releases it when done.
 *
 * The table's worker thread carries out admins' commands, one at a time. To replace a run it closes the slot,
 * which clients take for a very short restart. Nobody sees the new run until the catalog names it, so after
 * any failure or crash there is the old run or the new one. */
#pragma once

#include "server/run/slot.h"
#include "server/run/table/catalog.h"

typedef struct fa_run_table fa_run_table;

/* ---- Start and stop, on the main thread */

fa_run_table *fa_run_table_create(fa_host *host, fa_error *err);
/* For a topology that decides which run is served. It gets the slot, and every command fails with that text.
 */
fa_run_slot *fa_run_table_cede(fa_run_table *table, const char *commands_refusal);
/* Serves the run that the catalog names. `model` is for the first run, and may be NULL. If a later run cannot
 * be opened, this still succeeds, so that an admin can deal with it. */
bool fa_run_table_open(fa_run_table *table, const fa_model *model, fa_error *err);
bool fa_run_table_start(fa_run_table *table, fa_error *err);
/* Stops the worker and frees the runs. No slot may have a holder. These two accept NULL. */
void fa_run_table_stop(fa_run_table *table);
void fa_run_table_free(fa_run_table *table);

/* ---- On any thread */

/* With neither an id nor a name (NULL or empty), it asks for the current run. */
typedef struct {
    const char *id, *name;
    /* The holder only reports on the run and releases it at once, so a slot that refuses calls will do. */
    bool is_brief;
} fa_run_query;

/* Returns the run's slot, which stays as it is until fa_slot_release. The slot may have no model yet. Fails
 * with FA_WRONG_RUN if no such run is served, and with FA_UNAVAILABLE while the run is being changed. */
fa_run_slot *fa_run_table_acquire(fa_run_table *table, fa_run_query query, fa_error *err);

typedef enum {
    FA_START_RUN,
    FA_STOP_RUN,
    FA_DELETE_RUN,
} fa_table_verb;

/* The caller keeps it alive, and leaves it alone, until its job is done. */
typedef struct fa_table_command {
    fa_table_verb verb;
    fa_name admin;       /* the caller's name, for the audit log */
    bool all_are_admins; /* the daemon takes every caller for an admin */
    fa_run_entry
        run; /* the caller gives the name, and a start's options and id; the table fills in the rest */
    const fa_model *model; /* a start's first model, or NULL */
    bool repeated;
    fa_job *job;
    STAILQ_ENTRY(fa_table_command) link;
} fa_table_command;

/* The caller must hold no slot, because the command may wait for every holder to leave. */
void fa_run_table_submit(fa_run_table *table, fa_table_command *command);

/* Makes those checks of a start that need no model. The command may turn out to be `repeated`. */
bool fa_run_table_review_start(fa_run_table *table, fa_table_command *command, fa_error *err);

/* ---- The catalog. It agrees with a slot for as long as the caller holds that slot. */

/* Each returns whether there is such a run. The copy has no options. */
bool fa_run_table_find_served(fa_run_table *table, fa_run_entry *copy);
bool fa_run_table_find_ended(fa_run_table *table, const char *run_id, fa_run_entry *copy);

/* Clear the copy even if this fails. */
bool fa_run_table_list(fa_run_table *table, fa_catalog *copy, fa_error *err);
