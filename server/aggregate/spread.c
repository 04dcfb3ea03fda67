#include "server/aggregate/spread.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/checked.h"

#define DEVIATION_PER_MAD 1.4826 /* in a normal distribution */
#define USUAL_DEVIATIONS 3.5
#define USUAL_FACTOR 2.0 /* at least, or a round of near twins would make an outlier of any difference */

enum {
    FEWEST_JUDGED = 3
};

/* Zero and infinity become the ends of the range, so that all that follows is finite. */
static double clamp(double value)
{
    return fmin(fmax(value, DBL_MIN), DBL_MAX);
}

static int compare_numbers(const void *a, const void *b)
{
    double x = *(const double *)a;
    double y = *(const double *)b;
    return (x > y) - (x < y);
}

static int compare_points(const void *a, const void *b)
{
    return compare_numbers(&((const fa_spread_point *)a)->norm, &((const fa_spread_point *)b)->norm);
}

static double middle(const double *sorted, size_t count)
{
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

void fa_spread_set_bounds(fa_spread *spread, double *norms)
{
    for (size_t i = 0; i < spread->count; i++) {
        norms[i] = log(clamp(norms[i]));
    }
    qsort(norms, spread->count, sizeof *norms, compare_numbers);
    double centre = middle(norms, spread->count);
    for (size_t i = 0; i < spread->count; i++) {
        norms[i] = fabs(norms[i] - centre);
    }
    qsort(norms, spread->count, sizeof *norms, compare_numbers);
    double reach =
        fmax(USUAL_DEVIATIONS * DEVIATION_PER_MAD * middle(norms, spread->count), log(USUAL_FACTOR));
    spread->median = clamp(exp(centre));
    spread->low = exp(centre - reach);
    spread->high = clamp(exp(centre + reach));
    spread->is_judged = spread->count >= FEWEST_JUDGED;
}

static double norm_in(const fa_activity_client *client, uint64_t round)
{
    for (size_t i = 0; i < FA_ACTIVITY_ROUNDS; i++) {
        if (client->norms[i].round == round) {
            return client->norms[i].norm;
        }
    }
    return NAN;
}

static bool add_round(fa_spreads *spreads, const fa_activity_copy *activity, uint64_t round, double *scratch)
{
    fa_spread spread = {.round = round, .points = calloc(activity->count + 1, sizeof *spread.points)};
    if (!spread.points) {
        return false;
    }
    for (size_t i = 0; i < activity->count; i++) {
        double norm = norm_in(&activity->clients[i], round);
        if (!isnan(norm)) {
            scratch[spread.count] = norm;
            spread.points[spread.count++] = (fa_spread_point){fmin(norm, DBL_MAX), &activity->clients[i]};
        }
    }
    if (spread.count > 0) {
        qsort(spread.points, spread.count, sizeof *spread.points, compare_points);
        fa_spread_set_bounds(&spread, scratch);
        spreads->rounds[spreads->count++] = spread;
    } else {
        free(spread.points);
    }
    return true;
}

bool fa_spreads_find(fa_spreads *spreads, const fa_activity_copy *activity, fa_error *err)
{
    *spreads = (fa_spreads){0};
    uint64_t newest = 0;
    for (size_t i = 0; i < activity->count; i++) {
        newest = fa_max(newest, activity->clients[i].norms[0].round);
    }
    double *scratch = calloc(activity->count + 1, sizeof *scratch);
    bool ok = scratch != NULL;
    for (uint64_t back = 0; ok && back < fa_min(newest, FA_ACTIVITY_ROUNDS); back++) {
        ok = add_round(spreads, activity, newest - back, scratch);
    }
    free(scratch);
    return ok || fa_fail_memory(err);
}

void fa_spreads_clear(fa_spreads *spreads)
{
    for (size_t i = 0; i < spreads->count; i++) {
        free(spreads->rounds[i].points);
    }
    spreads->count = 0;
}

bool fa_spread_is_outlier(const fa_spread *spread, double norm)
{
    return spread->is_judged && (clamp(norm) < spread->low || clamp(norm) > spread->high);
}

fa_norm_rank fa_spreads_judge(const fa_spreads *spreads, const fa_activity_client *client)
{
    for (const fa_spread *spread = spreads->rounds; spread < spreads->rounds + spreads->count; spread++) {
        double norm = norm_in(client, spread->round);
        if (spread->is_judged && !isnan(norm)) {
            return (fa_norm_rank){spread->round, clamp(clamp(norm) / spread->median),
                                  fa_spread_is_outlier(spread, norm)};
        }
    }
    return (fa_norm_rank){0};
}
