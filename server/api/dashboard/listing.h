/* Filters and sorts the clients that the dashboard lists. The rows point into a copy of the activity, which
 * must outlive them. The thread that makes a listing owns it. */
#pragma once

#include "server/api/dashboard/spread.h"

/* As in a URL: each is NULL if it was not given. */
typedef struct {
    const char *search; /* part of a name, in either case */
    const char *sort;   /* a key, after "-" for the largest first */
    const char *only;   /* "outliers" */
    const char *page;   /* from 1 */
} fa_dashboard_query;

typedef struct {
    const fa_activity_client *client;
    fa_norm_rank rank;
    double key;
} fa_listed;

typedef struct {
    fa_listed *rows; /* the caller frees them */
    size_t count;
} fa_client_listing;

/* All that match, whatever the page. Fails with FA_INVALID for a query that makes no sense. */
bool fa_client_listing_make(fa_client_listing *listing, const fa_activity_copy *activity,
                            const fa_spreads *spreads, const fa_dashboard_query *query, fa_error *err);

/* From the start of the push to its receipt, in seconds. */
double fa_activity_latency(const fa_activity_client *client);
