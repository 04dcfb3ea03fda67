#include "server/round/tally.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/compare.h"
#include "core/grow.h"

#define USUAL_MADS (3.5 * 1.4826) /* 3.5 standard deviations, if the values are normal */

struct fa_tally_sample {
    size_t metric;
    fa_client_value sent;
};

/* ---- Combining values */

/* Equal values go by weight, so that the order of the updates does not show in a sum. */
static int compare_samples(const void *left, const void *right)
{
    const fa_client_value *x = left;
    const fa_client_value *y = right;
    return x->value != y->value ? FA_COMPARE(x->value, y->value) : FA_COMPARE(x->weight, y->weight);
}

static double sort_for_median(fa_client_value *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, compare_samples);
    return (samples[(count - 1) / 2].value + samples[count / 2].value) / 2;
}

/* Finds the lowest and highest values that are not outliers. Values within the median's own size of it never
 * are, or clients that nearly agree would make an outlier of any difference. */
static void find_range(fa_client_value *samples, size_t count, double *lowest, double *highest)
{
    double median = sort_for_median(samples, count);
    double distances[FA_TALLY_SAMPLES];
    for (size_t i = 0; i < count; i++) {
        distances[i] = fabs(samples[i].value - median);
    }
    qsort(distances, count, sizeof *distances, fa_compare_doubles);
    double reach = fmax(USUAL_MADS * ((distances[(count - 1) / 2] + distances[count / 2]) / 2), fabs(median));
    size_t first = 0;
    size_t last = count - 1;
    while (first < last && median - samples[first].value > reach) {
        first++;
    }
    while (last > first && samples[last].value - median > reach) {
        last--;
    }
    *lowest = samples[first].value;
    *highest = samples[last].value;
}

static double weighted_sum(fa_metric_rule rule, fa_client_value *samples, size_t count, double *weight)
{
    double lowest = -INFINITY;
    double highest = INFINITY;
    if (rule == FA_METRIC_WINSORIZED) {
        find_range(samples, count, &lowest, &highest);
    }
    double sum = *weight = 0;
    for (size_t i = 0; i < count; i++) {
        sum += samples[i].weight * fmin(fmax(samples[i].value, lowest), highest);
        *weight += samples[i].weight;
    }
    return sum;
}

double fa_samples_combine(fa_metric_rule rule, fa_client_value *samples, size_t count)
{
    if (rule == FA_METRIC_MEDIAN) {
        return sort_for_median(samples, count);
    }
    double weight;
    double sum = weighted_sum(rule, samples, count, &weight);
    return sum / weight;
}

size_t fa_tally_samples(const fa_tally *tally, size_t metric, fa_client_value *samples)
{
    size_t count = 0;
    for (size_t i = 0; i < tally->sample_count; i++) {
        if (tally->samples[i].metric == metric) {
            samples[count++] = tally->samples[i].sent;
        }
    }
    return count;
}

double fa_tally_value(const fa_tally *tally, size_t metric)
{
    const fa_tally_metric *totals = &tally->metrics[metric];
    fa_metric_rule rule = tally->guards.rule;
    if (rule == FA_METRIC_MEAN) {
        return totals->sum / totals->weight;
    }
    fa_client_value samples[FA_TALLY_SAMPLES];
    size_t count = fa_tally_samples(tally, metric, samples);
    if (rule == FA_METRIC_MEDIAN || count == totals->senders) {
        return fa_samples_combine(rule, samples, count);
    }
    double weight;
    return (weighted_sum(rule, samples, count, &weight) + totals->later_sum) / totals->weight;
}

/* ---- Adding updates */

void fa_tally_reset(fa_tally *tally)
{
    *tally = (fa_tally){
        .guards = tally->guards, .samples = tally->samples, .sample_capacity = tally->sample_capacity};
}

void fa_tally_clear(fa_tally *tally)
{
    free(tally->samples);
    *tally = (fa_tally){.guards = tally->guards};
}

bool fa_tally_reserve(fa_tally *tally, size_t updates, fa_error *err)
{
    size_t most = (size_t)FA_TALLY_METRICS * FA_TALLY_SAMPLES;
    size_t needed = fa_min(tally->sample_count + updates * FA_MAX_METRICS, most);
    if (needed <= tally->sample_capacity) {
        return true;
    }
    size_t capacity = fa_min(2 * needed, most);
    if (!FA_RESIZE(tally->samples, capacity, err)) {
        return false;
    }
    tally->sample_capacity = capacity;
    return true;
}

static fa_tally_metric *metric_named(fa_tally *tally, const char *name)
{
    for (size_t i = 0; i < tally->metric_count; i++) {
        if (strcmp(tally->metrics[i].name, name) == 0) {
            return &tally->metrics[i];
        }
    }
    if (tally->metric_count == FA_TALLY_METRICS) {
        return NULL;
    }
    fa_tally_metric *metric = &tally->metrics[tally->metric_count++];
    snprintf(metric->name, sizeof metric->name, "%s", name);
    return metric;
}

static void keep_sample(fa_tally *tally, fa_tally_metric *metric, fa_client_value sent)
{
    size_t index = (size_t)(metric - tally->metrics);
    if (metric->senders > FA_TALLY_SAMPLES) {
        metric->later_sum += sent.weight * fmin(fmax(sent.value, metric->lowest), metric->highest);
        return;
    }
    tally->samples[tally->sample_count++] = (struct fa_tally_sample){index, sent};
    if (metric->senders == FA_TALLY_SAMPLES) {
        fa_client_value samples[FA_TALLY_SAMPLES];
        find_range(samples, fa_tally_samples(tally, index, samples), &metric->lowest, &metric->highest);
    }
}

static double limited(const fa_guards *guards, double weight)
{
    return guards->max_weight > 0 ? fmin(weight, guards->max_weight) : weight;
}

static void add_metrics(fa_tally *tally, const fa_update_meta *meta)
{
    fa_client_value sent = {0};
    if (tally->samples) {
        memcpy(&sent.client, fa_digest_of(meta->client, strlen(meta->client)).bytes, sizeof sent.client);
    }
    for (const fa_metric *given = meta->metrics; given < meta->metrics + meta->metric_count; given++) {
        fa_tally_metric *metric = metric_named(tally, given->name);
        if (!metric) {
            continue;
        }
        double weight = given->weight > 0 ? given->weight : meta->weight;
        sent.weight = tally->guards.ignores_weights ? 1 : limited(&tally->guards, weight);
        sent.value = given->value;
        metric->senders++;
        metric->sum += sent.weight * sent.value;
        metric->weight += sent.weight;
        if (tally->samples) {
            keep_sample(tally, metric, sent);
        }
    }
}

void fa_tally_add(fa_tally *tally, const fa_update_meta *meta)
{
    tally->accepted++;
    tally->payload_bytes += meta->payload_bytes;
    tally->relays += meta->relayed > 0;
    tally->relayed += meta->relayed;
    if (meta->weight == 0) {
        tally->abstained++;
        return;
    }
    if (tally->weight == 0) {
        snprintf(tally->first_client, sizeof tally->first_client, "%s", meta->client);
    }
    tally->weight += limited(&tally->guards, meta->weight);
    if (meta->metric_count > 0) {
        add_metrics(tally, meta);
    }
}

/* ---- Figures that are one client's own */

const char *fa_tally_sole_client(const fa_tally *tally)
{
    return tally->accepted - tally->abstained == 1 ? tally->first_client : "";
}

size_t fa_tally_sole_metrics(const fa_tally *tally, const char **names)
{
    size_t count = 0;
    for (size_t i = 0; tally->accepted - tally->abstained > 1 && i < tally->metric_count; i++) {
        if (tally->metrics[i].senders == 1) {
            names[count++] = tally->metrics[i].name;
        }
    }
    return count;
}
