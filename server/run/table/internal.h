/* The inside of the run table, for the files of this folder. Once the table has started, only its worker
 * calls these functions. */
#pragma once

#include "server/base/queue.h"
#include "server/run/table/run_config.h"
#include "server/run/table/table.h"

struct fa_run_table {
    fa_host *host;
    const char *home; /* the daemon's state directory */
    const char *commands_refusal;

    fa_run_slot slot;
    fa_run_config *run_config; /* owns the slot's options, or is NULL if those are the daemon's */

    fa_worker worker;
    fa_queue commands;

    pthread_mutex_t lock;
    fa_catalog catalog; /* only the worker replaces it, so the worker may read it without the lock */
};

/* Saves the catalog and adopts it. `next` is cleared even if this fails. */
bool fa_run_table_commit(fa_run_table *table, fa_catalog *next, fa_error *err);
/* Removes the files of the run that the catalog has marked for deletion, if there is one. */
bool fa_run_table_finish_delete(fa_run_table *table, fa_error *err);

/* Turns the slot, which must be closed and empty, to that run. It takes `run_config`, which is NULL for the
 * first run. */
bool fa_run_table_serve(fa_run_table *table, const fa_run_entry *entry, fa_run_config *run_config,
                        const fa_model *model, fa_error *err);
/* Does the same for the run that the catalog names. If that fails, it marks the slot as broken. */
void fa_run_table_resume(fa_run_table *table);

/* Carries out one command (commands.c). */
bool fa_run_table_apply(fa_run_table *table, fa_table_command *command, fa_error *err);
