#include "server/api/dashboard/spread.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/compare.h"

static int compare_points(const void *a, const void *b)
{
    return FA_COMPARE(((const fa_spread_point *)a)->norm, ((const fa_spread_point *)b)->norm);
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
        spread.bounds = fa_norm_bounds_of(scratch, spread.count);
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

fa_norm_rank fa_spreads_judge(const fa_spreads *spreads, const fa_activity_client *client)
{
    for (const fa_spread *spread = spreads->rounds; spread < spreads->rounds + spreads->count; spread++) {
        double norm = norm_in(client, spread->round);
        if (spread->bounds.is_judged && !isnan(norm)) {
            return (fa_norm_rank){spread->round, fa_norm_ratio(&spread->bounds, norm),
                                  fa_norm_is_outlier(&spread->bounds, norm)};
        }
    }
    return (fa_norm_rank){0};
}
