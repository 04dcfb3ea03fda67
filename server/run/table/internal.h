/* The inside of a series, for the files of this folder. */
#pragma once

#include "server/run/table/table.h"
#include "server/daemon/config/run_config.h"

struct fa_series {
    fa_service *service;
    const char *home;
    fa_setup *setup; /* that the host's configuration is part of, or NULL if that is the daemon's */
    struct event *bell;

    pthread_mutex_t lock;
    fa_catalog catalog; /* replaced only by the main thread, which may read it unlocked */
    STAILQ_HEAD(, fa_series_order) orders;
};

/* series.c, on the main thread. */

/* Saves the catalog and adopts it. Either way, `next` is cleared. */
bool fa_series_commit(fa_series *series, fa_catalog *next, fa_error *err);
/* Removes the files of the catalog's doomed run, if it has one. */
bool fa_series_bury(fa_series *series, fa_error *err);

/* These two need a service with no run and no calls. The first takes the setup, which is NULL for the first
 * run. */
bool fa_series_serve(fa_series *series, const fa_listing *listing, fa_setup *setup, const fa_model *model,
                     fa_error *err);
/* Serves what the catalog says, or else marks the service as broken. */
void fa_series_resume(fa_series *series);

/* orders.c */
bool fa_series_obey(fa_series *series, fa_series_order *order, fa_error *err);
