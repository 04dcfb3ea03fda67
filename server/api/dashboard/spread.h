/* Groups the norms in a copy of the recent activity by round, so that the dashboard can draw them and mark
 * the outliers. The result belongs to the thread that made it. */
#pragma once

#include "server/aggregate/outliers.h"
#include "server/run/activity.h"

typedef struct {
    double norm;
    const fa_activity_client *client;
} fa_spread_point;

typedef struct {
    uint64_t round;
    fa_spread_point *points; /* from the smallest */
    size_t count;
    fa_norm_bounds bounds;
} fa_spread;

typedef struct {
    fa_spread rounds[FA_ACTIVITY_ROUNDS]; /* from the newest; those that have a norm */
    size_t count;
} fa_spreads;

/* It borrows from the copy. Clear it even if this fails. */
bool fa_spreads_find(fa_spreads *spreads, const fa_activity_copy *activity, fa_error *err);
void fa_spreads_clear(fa_spreads *spreads);

/* Of a client's newest update that can be judged. All 0 if it has none. */
typedef struct {
    uint64_t round;
    double ratio; /* to that round's median */
    bool is_outlier;
} fa_norm_rank;

fa_norm_rank fa_spreads_judge(const fa_spreads *spreads, const fa_activity_client *client);
