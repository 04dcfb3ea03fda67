/* The clients that a reader asks for, in the order that it asks for. */
#pragma once

#include "server/aggregate/spread.h"

/* As in a URL: each is NULL if it was not given. */
typedef struct {
    const char *search; /* part of a name, in either case */
    const char *sort;   /* a key, after "-" for the largest first */
    const char *only;   /* "outliers" */
    const char *page;   /* from 1 */
} fa_board_query;

typedef struct {
    const fa_board_client *client;
    fa_standing standing;
    double key;
} fa_listed;

typedef struct {
    fa_listed *rows; /* the caller frees them */
    size_t count;
} fa_listing;

/* All that match, whatever the page. Fails with FA_INVALID for a query that makes no sense. */
bool fa_listing_make(fa_listing *listing, const fa_board_copy *board, const fa_spreads *spreads,
                     const fa_board_query *query, fa_error *err);

/* From the start of the push to its receipt, in seconds. */
double fa_board_latency(const fa_board_client *client);
