/* Decides which of a round's update norms are outliers, and warns of them in the log.
 *
 * Norms shrink as a run goes on, so each is compared only with its own round's. They differ by factors, so
 * the comparison is of logarithms. It uses the median and the median absolute deviation, which outliers
 * cannot move unless they are half of the round.
 *
 * Any thread may call the fa_norm_ functions. An fa_outliers belongs to the fold worker. */
#pragma once

#include "server/ingest/update.h"

enum {
    FA_JUDGED_NORMS = 1 << 14, /* in a round; later updates are not judged */
    FA_NAMED_OUTLIERS = 5,     /* at each end */
};

typedef struct {
    bool is_judged;           /* the round has enough norms to compare */
    double median, low, high; /* an outlier is below `low` or above `high` */
} fa_norm_bounds;

/* Takes at least one norm, and overwrites the array. */
fa_norm_bounds fa_norm_bounds_of(double *norms, size_t count);
bool fa_norm_is_outlier(const fa_norm_bounds *bounds, double norm);
/* Returns the norm divided by the median, as a finite number above 0. */
double fa_norm_ratio(const fa_norm_bounds *bounds, double norm);

typedef struct {
    double norm;
    char client[FA_MAX_CLIENT_NAME + 1];
} fa_named_norm;

/* The open round's norms, with the names of only the longest and shortest. A zeroed one is empty. */
typedef struct {
    uint64_t round;
    size_t count;
    double norms[FA_JUDGED_NORMS], scratch[FA_JUDGED_NORMS];
    fa_named_norm longest[FA_NAMED_OUTLIERS], shortest[FA_NAMED_OUTLIERS]; /* from the most extreme */
} fa_outliers;

/* For an update that has been weighed. One with no norm is ignored. */
void fa_outliers_note(fa_outliers *outliers, const fa_staged_update *update);

/* Logs a warning if any of the norms so far is an outlier, and forgets them. */
void fa_outliers_end_round(fa_outliers *outliers);
