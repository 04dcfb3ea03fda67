/* How the norms of each recent round are spread, and so which of them are outliers.
 *
 * Norms shrink as a run goes on, so each is compared only with its own round's. They differ by factors, so
 * the comparison is of logarithms. It uses the median and the median absolute deviation, which outliers
 * cannot move unless they are half of the round. */
#pragma once

#include "server/run/activity.h"

typedef struct {
    double norm;
    const fa_activity_client *client;
} fa_spread_point;

typedef struct {
    uint64_t round;
    fa_spread_point *points; /* from the smallest */
    size_t count;
    bool is_judged;           /* there are enough of them */
    double median, low, high; /* an outlier is below `low` or above `high` */
} fa_spread;

typedef struct {
    fa_spread rounds[FA_ACTIVITY_ROUNDS]; /* from the newest; those that have a norm */
    size_t count;
} fa_spreads;

/* It borrows from the copy. Clear it even if this fails. */
bool fa_spreads_find(fa_spreads *spreads, const fa_activity_copy *activity, fa_error *err);
void fa_spreads_clear(fa_spreads *spreads);

/* Sets the median and the bounds from `spread->count` norms, at least one, which it overwrites. */
void fa_spread_set_bounds(fa_spread *spread, double *norms);
bool fa_spread_is_outlier(const fa_spread *spread, double norm);

/* Of a client's newest update that can be judged. All 0 if it has none. */
typedef struct {
    uint64_t round;
    double ratio; /* to that round's median */
    bool is_outlier;
} fa_norm_rank;

fa_norm_rank fa_spreads_judge(const fa_spreads *spreads, const fa_activity_client *client);
