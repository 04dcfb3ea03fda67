/* The inside of a series, for the files of this folder. */
#pragma once

#include "server/run/table/run_config.h"
#include "server/run/table/table.h"

struct fa_run_table {
    fa_service *service;
    const char *home;
    fa_run_config *setup; /* that the host's configuration is part of, or NULL if that is the daemon's */
    struct event *bell;

    pthread_mutex_t lock;
    fa_catalog catalog; /* replaced only by the main thread, which may read it unlocked */
    STAILQ_HEAD(, fa_table_command) commands;
};

/* table.c, on the main thread. */

/* Saves the catalog and adopts it. Either way, `next` is cleared. */
bool fa_run_table_commit(fa_run_table *run_table, fa_catalog *next, fa_error *err);
/* Removes the files of the catalog's doomed run, if it has one. */
bool fa_run_table_finish_delete(fa_run_table *run_table, fa_error *err);

/* These two need a service with no run and no calls. The first takes the setup, which is NULL for the first
 * run. */
bool fa_run_table_serve(fa_run_table *run_table, const fa_run_entry *listing, fa_run_config *setup,
                        const fa_model *model, fa_error *err);
/* Serves what the catalog says, or else marks the service as broken. */
void fa_run_table_resume(fa_run_table *run_table);

/* commands.c */
bool fa_run_table_apply(fa_run_table *run_table, fa_table_command *command, fa_error *err);
