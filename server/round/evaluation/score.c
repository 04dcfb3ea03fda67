#include "server/round/evaluation/score.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/compare.h"

static int compare_clients(const void *left, const void *right)
{
    return FA_COMPARE(((const fa_client_value *)left)->client, ((const fa_client_value *)right)->client);
}

bool fa_score_read(const fa_tally *tally, const char *metric, fa_score *score)
{
    for (size_t i = 0; i < tally->metric_count; i++) {
        if (strcmp(tally->metrics[i].name, metric) == 0) {
            size_t count = fa_tally_samples(tally, i, score->sites);
            qsort(score->sites, count, sizeof *score->sites, compare_clients);
            score->site_count = count == tally->metrics[i].senders ? count : 0;
            score->value = fa_tally_value(tally, i);
            return true;
        }
    }
    return false;
}

static const fa_client_value *find_site(const fa_score *score, const fa_client_value *site)
{
    return bsearch(site, score->sites, score->site_count, sizeof *site, compare_clients);
}

/* Combines the values in `score` of the sites that `other` has too, and returns how many those are. */
static size_t combine_shared(const fa_score *score, const fa_score *other, fa_metric_rule rule, double *value)
{
    fa_client_value shared[FA_TALLY_SAMPLES];
    size_t count = 0;
    for (const fa_client_value *site = score->sites; site < score->sites + score->site_count; site++) {
        if (find_site(other, site)) {
            shared[count++] = *site;
        }
    }
    *value = count > 0 && count < score->site_count ? fa_samples_combine(rule, shared, count) : score->value;
    return count;
}

/* Whether every site that the two share moved the same way, and there are at least two. */
static bool is_unanimous(const fa_score *score, const fa_score *other)
{
    size_t shared = 0;
    bool rose = false;
    bool fell = false;
    for (const fa_client_value *site = score->sites; site < score->sites + score->site_count; site++) {
        const fa_client_value *earlier = find_site(other, site);
        shared += earlier != NULL;
        rose |= earlier && site->value > earlier->value;
        fell |= earlier && site->value < earlier->value;
    }
    return shared > 1 && !(rose && fell);
}

static bool is_few(const fa_score *score)
{
    return score->site_count < FA_FEWEST_OUTVOTING;
}

double fa_score_gain(const fa_score *score, const fa_score *other, fa_metric_rule rule, bool maximise)
{
    double value;
    double other_value;
    size_t shared = combine_shared(score, other, rule, &value);
    combine_shared(other, score, rule, &other_value);
    bool knows_sites = score->site_count > 0 && other->site_count > 0;
    if (rule != FA_METRIC_MEAN && knows_sites && shared < FA_FEWEST_OUTVOTING &&
        !is_unanimous(score, other)) {
        if (is_few(score) != is_few(other)) {
            return is_few(other) ? INFINITY : NAN;
        }
        if (!is_few(score)) {
            value = score->value;
            other_value = other->value;
        }
    }
    return maximise ? value - other_value : other_value - value;
}
