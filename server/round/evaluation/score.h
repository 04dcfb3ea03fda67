/* One evaluation's value of the --keep-best metric, and how two of them compare.
 *
 * Sites' data differ, so a mean over some sites cannot be compared with a mean over others: it would improve
 * whenever the hardest site dropped out. A score therefore keeps each site's own value. It is a plain value
 * that owns no memory. */
#pragma once

#include "server/round/tally.h"

typedef struct {
    double value;
    size_t site_count; /* 0 if the sites' values are unknown, or there are too many to keep */
    fa_client_value sites[FA_TALLY_SAMPLES];
} fa_score;

/* Returns whether the tally has that metric, and if so fills in its score. */
bool fa_score_read(const fa_tally *tally, const char *metric, fa_score *score);

/* By how much `score` is better than `other`, on the sites that they share, or else as a whole. It is
 * negative if it is worse.
 *
 * Under a guard, one shared site decides nothing, and nor do two that disagree. If only one of the scores has
 * enough sites to outvote a liar, that one stands: the gain is infinite if it is `score`, and NaN, for no
 * verdict, if it is `other`. If both have, they are compared as a whole. */
double fa_score_gain(const fa_score *score, const fa_score *other, fa_metric_rule rule, bool maximise);
