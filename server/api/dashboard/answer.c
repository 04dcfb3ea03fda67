/* Jansson takes a NULL value as a failure, and frees what it was given, so a want of memory anywhere in here
 * comes out at the top as NULL. */
#include "server/api/dashboard/answer.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"

enum {
    PAGE_ROWS = 25,
    PINNED_OUTLIERS = 10,
    DRAWN_NORMS = 60,    /* of a round, evenly by rank */
    DRAWN_EXTREMES = 10, /* and these at each end */
    TRAFFIC_BARS = 60,
};

static json_t *append(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) != 0) {
        json_decref(list);
        return NULL;
    }
    return list;
}

static json_t *whole(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *real_or_null(double value)
{
    return isnan(value) ? json_null() : json_real(fmin(value, DBL_MAX));
}

/* ---- Clients */

static json_t *describe_phases(const fa_activity_client *client)
{
    json_t *phases = json_object();
    for (size_t i = 0; i < FA_ACTIVITY_PHASES; i++) {
        if (json_object_set_new(phases, fa_activity_phases[i], json_real(client->seconds[i])) != 0) {
            json_decref(phases);
            return NULL;
        }
    }
    return phases;
}

static json_t *describe_rank(const fa_norm_rank *rank)
{
    return rank->round == 0 ? json_null()
                            : json_pack("{so sf sb}", "round", whole(rank->round), "ratio", rank->ratio,
                                        "outlier", rank->is_outlier);
}

static json_t *describe_rows(const fa_client_listing *listing, size_t first, size_t most, uint64_t now)
{
    json_t *rows = json_array();
    for (size_t i = first; i < fa_min(first + most, listing->count); i++) {
        const fa_activity_client *client = listing->rows[i].client;
        // clang-format off
        rows = append(rows, json_pack("{ss so sf sf so so sf so so so}",
            "name", client->name,
            "round", whole(client->norms[0].round),
            "age_seconds", fa_seconds(now - client->at),
            "weight", client->weight,
            "received_bytes", whole(client->received),
            "written_bytes", whole(client->written),
            "latency_seconds", fa_activity_latency(client),
            "seconds", describe_phases(client),
            "norm", real_or_null(client->norms[0].norm),
            "standing", describe_rank(&listing->rows[i].rank)));
        // clang-format on
    }
    return rows;
}

/* The list can shrink under a reader, so a page that is not there gives the nearest that is. */
static json_t *describe_page(const fa_activity_copy *activity, const fa_client_listing *listing,
                             const char *wanted)
{
    uint64_t pages = fa_max(fa_divide_up(listing->count, PAGE_ROWS), 1);
    uint64_t page = fa_min(fa_max(wanted ? strtoull(wanted, NULL, 10) : 1, 1), pages);
    return json_pack("{so so so so so so}", "count", whole(activity->count), "forgotten",
                     whole(activity->events.forgotten), "matching", whole(listing->count), "page",
                     whole(page), "pages", whole(pages), "rows",
                     describe_rows(listing, (page - 1) * PAGE_ROWS, PAGE_ROWS, activity->taken));
}

static json_t *describe_outliers(const fa_activity_copy *activity, const fa_client_listing *outliers)
{
    return json_pack("{so so}", "count", whole(outliers->count), "rows",
                     describe_rows(outliers, 0, PINNED_OUTLIERS, activity->taken));
}

/* ---- Norms */

static json_t *describe_points(const fa_spread *spread)
{
    json_t *points = json_array();
    size_t stride = fa_divide_up(spread->count, DRAWN_NORMS);
    for (size_t i = 0; i < spread->count; i++) {
        const fa_spread_point *point = &spread->points[i];
        if (i % stride == 0 || i < DRAWN_EXTREMES || i + DRAWN_EXTREMES >= spread->count) {
            points = append(points, json_pack("{ss sf sb}", "name", point->client->name, "norm", point->norm,
                                              "outlier", fa_norm_is_outlier(&spread->bounds, point->norm)));
        }
    }
    return points;
}

static json_t *describe_spreads(const fa_spreads *spreads)
{
    json_t *rounds = json_array();
    for (size_t i = spreads->count; i-- > 0;) {
        const fa_spread *spread = &spreads->rounds[i];
        rounds = append(rounds,
                        json_pack("{so so sf so so so}", "round", whole(spread->round), "count",
                                  whole(spread->count), "median", spread->bounds.median, "low",
                                  real_or_null(spread->bounds.is_judged ? spread->bounds.low : NAN), "high",
                                  real_or_null(spread->bounds.is_judged ? spread->bounds.high : NAN),
                                  "points", describe_points(spread)));
    }
    return rounds;
}

/* ---- Traffic and refusals */

static json_t *describe_bar(const fa_activity_events *events, uint64_t first, uint64_t seconds)
{
    fa_activity_tick sum = {0};
    for (uint64_t second = first; second < first + seconds; second++) {
        const fa_activity_tick *tick = &events->ticks[second % FA_ACTIVITY_SECONDS];
        sum.bytes += tick->second == second ? tick->bytes : 0;
        sum.updates += tick->second == second ? tick->updates : 0;
    }
    return json_pack("{so so}", "bytes", whole(sum.bytes), "updates", whole(sum.updates));
}

/* The bars widen as the daemon ages, until they cover the whole ring. The last is still filling. */
static json_t *describe_traffic(const fa_activity_copy *activity)
{
    uint64_t now = (activity->taken - activity->events.began) / FA_SECOND;
    uint64_t width = fa_min(now / TRAFFIC_BARS + 1, FA_ACTIVITY_SECONDS / TRAFFIC_BARS);
    uint64_t end = now / width + 1;
    json_t *bars = json_array();
    for (uint64_t bar = end - fa_min(end, TRAFFIC_BARS); bar < end; bar++) {
        bars = append(bars, describe_bar(&activity->events, bar * width, width));
    }
    return json_pack("{so so}", "bar_seconds", whole(width), "bars", bars);
}

static int compare_newest_first(const void *a, const void *b)
{
    uint64_t x = ((const fa_activity_refusal *)a)->at;
    uint64_t y = ((const fa_activity_refusal *)b)->at;
    return (x < y) - (x > y);
}

static json_t *describe_refusals(fa_activity_copy *activity)
{
    fa_activity_refusal *lines = activity->events.refusals;
    qsort(lines, FA_ACTIVITY_REFUSALS, sizeof *lines, compare_newest_first);
    json_t *recent = json_array();
    for (const fa_activity_refusal *line = lines; line < lines + FA_ACTIVITY_REFUSALS && line->count > 0;
         line++) {
        recent = append(recent,
                        json_pack("{ss ss ss so sf}", "name", line->client, "reason",
                                  fa_code_name(line->why.code), "message", line->why.message, "count",
                                  whole(line->count), "age_seconds", fa_seconds(activity->taken - line->at)));
    }
    json_t *totals = json_array();
    for (size_t code = 0; code < FA_CODE_COUNT; code++) {
        if (activity->events.refused[code] > 0) {
            totals = append(totals, json_pack("{ss so}", "reason", fa_code_name((fa_code)code), "count",
                                              whole(activity->events.refused[code])));
        }
    }
    return json_pack("{so so}", "totals", totals, "recent", recent);
}

/* ---- The whole */

static json_t *describe_rule(const fa_run_options *config)
{
    static const char *const norms[] = {
        [FA_NORMS_OFF] = "off", [FA_NORMS_SAMPLED] = "sampled", [FA_NORMS_EXACT] = "exact"};
    return json_pack("{ss ss sb sf ss}", "aggregator", config->aggregate.aggregator, "optimizer",
                     config->aggregate.optimizer.name, "async", config->aggregate.mode == FA_MODE_ASYNC,
                     "clip_norm", config->aggregate.clip_norm, "norms",
                     norms[config->aggregate.clip_norm > 0 ? FA_NORMS_EXACT : config->aggregate.norms]);
}

static json_t *or_fail(json_t *answer, fa_error *err)
{
    if (!answer) {
        fa_fail_memory(err);
    }
    return answer;
}

static json_t *describe(fa_activity_copy *activity, const fa_run_options *config,
                        const fa_dashboard_query *query, fa_error *err)
{
    static const fa_dashboard_query worst_first = {.sort = "-oddness", .only = "outliers"};
    fa_spreads spreads;
    fa_client_listing listing = {0};
    fa_client_listing outliers = {0};
    json_t *answer = NULL;
    if (fa_spreads_find(&spreads, activity, err) &&
        fa_client_listing_make(&listing, activity, &spreads, query, err) &&
        fa_client_listing_make(&outliers, activity, &spreads, &worst_first, err)) {
        // clang-format off
        answer = or_fail(json_pack("{sb so so so so so so}",
            "redacted", false,
            "rule", describe_rule(config),
            "clients", describe_page(activity, &listing, query->page),
            "outliers", describe_outliers(activity, &outliers),
            "norms", describe_spreads(&spreads),
            "traffic", describe_traffic(activity),
            "refusals", describe_refusals(activity)), err);
        // clang-format on
    }
    free(outliers.rows);
    free(listing.rows);
    fa_spreads_clear(&spreads);
    return answer;
}

json_t *fa_dashboard_answer(fa_activity *activity, const fa_run_options *config,
                            const fa_dashboard_query *query, fa_error *err)
{
    if (!activity) {
        return or_fail(json_pack("{sb so}", "redacted", true, "rule", describe_rule(config)), err);
    }
    fa_activity_copy *copy = fa_activity_read(activity, err);
    json_t *answer = copy ? describe(copy, config, query, err) : NULL;
    free(copy);
    return answer;
}
