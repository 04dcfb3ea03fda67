/* One run after another, in one daemon.
 *
 * Admins' orders are carried out one at a time on the main thread. To change the run, it turns away new
 * calls, ends those that are open, and replaces the run in place. Clients take that for a very short restart.
 * Nobody sees the new run until the catalog names it, so after any failure or crash there is the old run or
 * the new. */
#pragma once

#include "server/api/grpc/topology.h"
#include "server/run/table/catalog.h"

/* Serves the run that the catalog names. `model` is for the first, and may be NULL. Only the first run's
 * failure is the daemon's: without a later one it goes on, so that an admin can deal with that. */
bool fa_run_table_open(fa_service *service, const fa_model *model, fa_error *err);
/* Once the main loop has ended: fails the orders that wait. */
void fa_run_table_turn_away(fa_run_table *run_table);
void fa_run_table_free(fa_run_table *run_table); /* after the run; accepts NULL */

/* ---- From any thread */

typedef enum {
    FA_START_RUN,
    FA_STOP_RUN,
    FA_DELETE_RUN,
} fa_table_verb;

/* Leave it alone until its job is done. */
typedef struct fa_table_command {
    fa_table_verb verb;
    fa_caller caller;
    fa_run_entry run;      /* its name, with a start's options and order id; the rest comes back */
    const fa_model *model; /* of a start, or NULL */
    bool repeated;
    fa_job *job;
    STAILQ_ENTRY(fa_table_command) link;
} fa_table_command;

void fa_run_table_submit(fa_run_table *run_table, fa_table_command *command);

/* ---- From a call that has entered the service */

/* What can be told of a start before its model has come. It may turn out to be `repeated`. */
bool fa_run_table_review_start(fa_run_table *run_table, fa_table_command *command, fa_error *err);

/* Each returns whether there is such a run. The copy has no options. */
bool fa_run_table_find_served(fa_run_table *run_table, fa_run_entry *copy);
bool fa_run_table_find_ended(fa_run_table *run_table, const char *run_id, fa_run_entry *copy);

/* Clear the copy even if this fails. */
bool fa_run_table_list(fa_run_table *run_table, fa_catalog *copy, fa_error *err);
