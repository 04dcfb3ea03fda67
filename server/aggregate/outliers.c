#include "server/aggregate/outliers.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/compare.h"
#include "core/log.h"
#include "core/text.h"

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

static double middle(const double *sorted, size_t count)
{
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

fa_norm_bounds fa_norm_bounds_of(double *norms, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        norms[i] = log(clamp(norms[i]));
    }
    qsort(norms, count, sizeof *norms, fa_compare_doubles);
    double centre = middle(norms, count);
    for (size_t i = 0; i < count; i++) {
        norms[i] = fabs(norms[i] - centre);
    }
    qsort(norms, count, sizeof *norms, fa_compare_doubles);
    double reach = fmax(USUAL_DEVIATIONS * DEVIATION_PER_MAD * middle(norms, count), log(USUAL_FACTOR));
    return (fa_norm_bounds){.is_judged = count >= FEWEST_JUDGED,
                            .median = clamp(exp(centre)),
                            .low = exp(centre - reach),
                            .high = clamp(exp(centre + reach))};
}

bool fa_norm_is_outlier(const fa_norm_bounds *bounds, double norm)
{
    return bounds->is_judged && (clamp(norm) < bounds->low || clamp(norm) > bounds->high);
}

double fa_norm_ratio(const fa_norm_bounds *bounds, double norm)
{
    return clamp(clamp(norm) / bounds->median);
}

/* ---- The warning in the log */

/* `list` has `count` entries in descending order of `sign` times their norms. */
static void rank(fa_named_norm *list, size_t count, double sign, const fa_staged_update *update)
{
    size_t place = fa_min(count, FA_NAMED_OUTLIERS);
    for (; place > 0 && sign * update->norm > sign * list[place - 1].norm; place--) {
        if (place < FA_NAMED_OUTLIERS) {
            list[place] = list[place - 1];
        }
    }
    if (place < FA_NAMED_OUTLIERS) {
        list[place].norm = update->norm;
        snprintf(list[place].client, sizeof list[place].client, "%s", update->meta.client);
    }
}

void fa_outliers_note(fa_outliers *outliers, const fa_staged_update *update)
{
    if (!isnan(update->norm) && outliers->count < FA_COUNT(outliers->norms)) {
        outliers->round = update->meta.round + update->meta.staleness;
        rank(outliers->longest, outliers->count, 1, update);
        rank(outliers->shortest, outliers->count, -1, update);
        outliers->norms[outliers->count++] = update->norm;
    }
}

typedef struct {
    char text[2 * FA_NAMED_OUTLIERS * (FA_MAX_CLIENT_NAME + 32)];
    size_t count;
} name_list;

static void add_name(name_list *names, const fa_named_norm *outlier)
{
    FA_APPEND(names->text, "%s'%s' has %.3g", names->count++ > 0 ? ", " : "", outlier->client, outlier->norm);
}

static void report(fa_outliers *outliers)
{
    memcpy(outliers->scratch, outliers->norms, outliers->count * sizeof(double));
    fa_norm_bounds bounds = fa_norm_bounds_of(outliers->scratch, outliers->count);
    size_t total = 0;
    for (size_t i = 0; i < outliers->count; i++) {
        total += fa_norm_is_outlier(&bounds, outliers->norms[i]);
    }
    if (total == 0) {
        return;
    }
    name_list names = {0};
    for (size_t i = 0; i < fa_min(outliers->count, FA_NAMED_OUTLIERS); i++) {
        const fa_named_norm *longer = &outliers->longest[i];
        const fa_named_norm *shorter = &outliers->shortest[i];
        if (longer->norm > bounds.median && fa_norm_is_outlier(&bounds, longer->norm)) {
            add_name(&names, longer);
        }
        if (shorter->norm < bounds.median && fa_norm_is_outlier(&bounds, shorter->norm)) {
            add_name(&names, shorter);
        }
    }
    const fa_log_field fields[] = {
        {"event", .text = "outliers"}, {"round", (double)outliers->round}, {"outliers", (double)total}};
    fa_log_fields(FA_LOG_WARNING, fields, FA_COUNT(fields),
                  "round %" PRIu64 " has %zu outlier%s: the median norm of its updates is %.3g, but %s",
                  outliers->round, total, total == 1 ? "" : "s", bounds.median, names.text);
}

void fa_outliers_end_round(fa_outliers *outliers)
{
    if (outliers->count > 0) {
        report(outliers);
    }
    outliers->count = 0;
}
