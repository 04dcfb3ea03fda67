/* One run after another, in one daemon.
 *
 * Admins' orders are carried out one at a time on the main thread. To change the run, it turns away new
 * calls, ends those that are open, and replaces the run in place. Clients take that for a very short restart.
 * Nobody sees the new run until the catalog names it, so after any failure or crash there is the old run or
 * the new. */
#pragma once

#include "server/run/table/catalog.h"
#include "server/api/grpc/service.h"

/* Serves the run that the catalog names. `model` is for the first, and may be NULL. Only the first run's
 * failure is the daemon's: without a later one it goes on, so that an admin can deal with that. */
bool fa_series_open(fa_service *service, const fa_model *model, fa_error *err);
/* Once the main loop has ended: fails the orders that wait. */
void fa_series_turn_away(fa_series *series);
void fa_series_free(fa_series *series); /* after the run; accepts NULL */

/* ---- From any thread */

typedef enum {
    FA_ORDER_START,
    FA_ORDER_STOP,
    FA_ORDER_DELETE,
} fa_series_verb;

/* Leave it alone until its job is done. */
typedef struct fa_series_order {
    fa_series_verb verb;
    fa_caller caller;
    fa_listing run;        /* its name, with a start's options and order id; the rest comes back */
    const fa_model *model; /* of a start, or NULL */
    bool repeated;
    fa_job *job;
    STAILQ_ENTRY(fa_series_order) link;
} fa_series_order;

void fa_series_submit(fa_series *series, fa_series_order *order);

/* ---- From a call that has entered the service */

/* What can be told of a start before its model has come. It may turn out to be `repeated`. */
bool fa_series_review_start(fa_series *series, fa_series_order *order, fa_error *err);

/* Each returns whether there is such a run. The copy has no options. */
bool fa_series_find_served(fa_series *series, fa_listing *copy);
bool fa_series_find_ended(fa_series *series, const char *run_id, fa_listing *copy);

/* Clear the copy even if this fails. */
bool fa_series_list(fa_series *series, fa_catalog *copy, fa_error *err);
