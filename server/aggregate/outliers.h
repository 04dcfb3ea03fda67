/* The log's warning of a round's outliers, which are those that the page marks.
 *
 * It keeps the round's norms, and the names of only the few that are longest and shortest. It belongs to the
 * fold worker. */
#pragma once

#include "server/run/activity.h"

enum {
    FA_NAMED_OUTLIERS = 5 /* at each end */
};

typedef struct {
    double norm;
    char client[FA_MAX_CLIENT_NAME + 1];
} fa_named_norm;

/* A zeroed one is empty. Updates beyond FA_ACTIVITY_CLIENTS are not judged. */
typedef struct {
    uint64_t round;
    size_t count;
    double norms[FA_ACTIVITY_CLIENTS], scratch[FA_ACTIVITY_CLIENTS];
    fa_named_norm longest[FA_NAMED_OUTLIERS], shortest[FA_NAMED_OUTLIERS]; /* from the most extreme */
} fa_outliers;

/* For an update that has been weighed. One with no norm is ignored. */
void fa_outliers_note(fa_outliers *outliers, const fa_staged_update *update);

/* Logs a warning if any of the norms so far is an outlier, and forgets them. */
void fa_outliers_end_round(fa_outliers *outliers);
