#include "server/api/dashboard/listing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/registry.h"

typedef struct {
    const char *name;
    double (*of)(const fa_listed *row); /* NULL for the name itself */
} sort_key;

double fa_activity_latency(const fa_activity_client *client)
{
    double seconds = 0;
    for (size_t i = 0; i < FA_ACTIVITY_CALL_PHASES; i++) {
        seconds += client->seconds[i];
    }
    return seconds;
}

static double time_of(const fa_listed *row)
{
    return (double)row->client->at;
}

static double weight_of(const fa_listed *row)
{
    return row->client->weight;
}

static double bytes_of(const fa_listed *row)
{
    return (double)row->client->received;
}

static double latency_of(const fa_listed *row)
{
    return fa_activity_latency(row->client);
}

static double norm_of(const fa_listed *row)
{
    return row->client->norms[0].norm;
}

static double oddness_of(const fa_listed *row)
{
    return row->rank.round > 0 ? fabs(log(row->rank.ratio)) : NAN;
}

static const sort_key *find_key(const char *name, fa_error *err)
{
    static const sort_key keys[] = {{"name", NULL},         {"time", time_of},       {"weight", weight_of},
                                    {"bytes", bytes_of},    {"latency", latency_of}, {"norm", norm_of},
                                    {"oddness", oddness_of}};
    static const fa_registry registry = FA_REGISTRY("sort key", keys);
    return fa_registry_require(&registry, name, err);
}

/* Ties go by name, with site-9 before site-10. */
static int compare_rows(const void *a, const void *b)
{
    const fa_listed *x = a;
    const fa_listed *y = b;
    return x->key != y->key ? (x->key > y->key) - (x->key < y->key)
                            : strverscmp(x->client->name, y->client->name);
}

static int compare_backwards(const void *a, const void *b)
{
    return compare_rows(b, a);
}

/* Those that have no value come last either way. */
static void sort(fa_client_listing *listing, const sort_key *key, bool descending)
{
    double last = descending ? -INFINITY : INFINITY;
    for (fa_listed *row = listing->rows; key->of && row < listing->rows + listing->count; row++) {
        double value = key->of(row);
        row->key = isnan(value) ? last : value;
    }
    qsort(listing->rows, listing->count, sizeof *listing->rows,
          descending ? compare_backwards : compare_rows);
}

bool fa_client_listing_make(fa_client_listing *listing, const fa_activity_copy *activity,
                            const fa_spreads *spreads, const fa_dashboard_query *query, fa_error *err)
{
    *listing = (fa_client_listing){0};
    const char *order = query->sort ? query->sort : "name";
    bool descending = *order == '-';
    const sort_key *key = find_key(order + descending, err);
    if (!key) {
        return false;
    }
    if (query->only && strcmp(query->only, "outliers") != 0) {
        return fa_fail(err, FA_INVALID, "expected only=outliers");
    }
    listing->rows = calloc(activity->count + 1, sizeof *listing->rows);
    if (!listing->rows) {
        return fa_fail_memory(err);
    }
    for (const fa_activity_client *client = activity->clients; client < activity->clients + activity->count;
         client++) {
        fa_listed row = {.client = client, .rank = fa_spreads_judge(spreads, client)};
        if ((!query->only || row.rank.is_outlier) &&
            (!query->search || strcasestr(client->name, query->search))) {
            listing->rows[listing->count++] = row;
        }
    }
    sort(listing, key, descending);
    return true;
}
