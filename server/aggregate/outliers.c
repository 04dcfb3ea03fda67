#include "server/aggregate/outliers.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/checked.h"
#include "core/log.h"
#include "core/text.h"
#include "server/aggregate/spread.h"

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
    fa_spread spread = {.count = outliers->count};
    fa_spread_set_bounds(&spread, memcpy(outliers->scratch, outliers->norms, spread.count * sizeof(double)));
    size_t total = 0;
    for (size_t i = 0; i < spread.count; i++) {
        total += fa_spread_is_outlier(&spread, outliers->norms[i]);
    }
    if (total == 0) {
        return;
    }
    name_list names = {0};
    for (size_t i = 0; i < fa_min(outliers->count, FA_NAMED_OUTLIERS); i++) {
        const fa_named_norm *longer = &outliers->longest[i];
        const fa_named_norm *shorter = &outliers->shortest[i];
        if (longer->norm > spread.median && fa_spread_is_outlier(&spread, longer->norm)) {
            add_name(&names, longer);
        }
        if (shorter->norm < spread.median && fa_spread_is_outlier(&spread, shorter->norm)) {
            add_name(&names, shorter);
        }
    }
    const fa_log_field fields[] = {
        {"event", .text = "outliers"}, {"round", (double)outliers->round}, {"outliers", (double)total}};
    fa_log_fields(FA_LOG_WARNING, fields, FA_COUNT(fields),
                  "round %" PRIu64 " has %zu outlier%s: the median norm of its updates is %.3g, but %s",
                  outliers->round, total, total == 1 ? "" : "s", spread.median, names.text);
}

void fa_outliers_end_round(fa_outliers *outliers)
{
    if (outliers->count > 0) {
        report(outliers);
    }
    outliers->count = 0;
}
