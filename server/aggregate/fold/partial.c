#include "server/aggregate/fold/partial.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "rpc/aggregator.h"
#include "server/round/metric_map.h"

struct fa_partial {
    Fedagg__V1__PushHeader header;
    Fedagg__V1__PartialSum about;
    fa_tally tally;
    fa_metric_map metrics;
    Fedagg__V1__PartialSum__MetricWeightsEntry weights[FA_MAX_METRICS], *weight_rows[FA_MAX_METRICS];

    /* For each of the header's tensors. */
    Fedagg__V1__Tensor *tensors;
    fa_sum_keys *keys;

    fa_section *sections;
    size_t section_count;
};

static void add_section(fa_partial *partial, fa_section section)
{
    if (section.size > 0) {
        partial->sections[partial->section_count++] = section;
    }
}

static void add_tensor(fa_partial *partial, const fa_aggregate *aggregate, size_t index)
{
    const fa_entry *entry = &aggregate->schema->entries[index];
    fa_section sums = fa_aggregate_section(aggregate, 1 + index);
    fa_tensor sent = {.name = entry->tensor->name,
                      .dtype = entry->fold_dtype,
                      .layout = FA_SUM,
                      .rank = entry->tensor->rank,
                      .shape = entry->tensor->shape,
                      .entries = sums.size > 0 ? entry->elements : 0};
    size_t at = partial->header.n_tensors++;
    partial->tensors[at] = fa_tensor_to_wire(&sent);
    partial->header.tensors[at] = &partial->tensors[at];
    fa_sum_keys *keys = &partial->keys[at];
    keys->totals = aggregate->tensors[index].totals;
    if (aggregate->weights) {
        keys->weight = aggregate->weights[index].weight;
        keys->delta_weight = aggregate->weights[index].delta_weight;
    }
    add_section(partial, (fa_section){(char *)keys, sizeof *keys});
    add_section(partial, sums);
}

static void add_metrics(fa_partial *partial, const fa_tally *tally)
{
    size_t count = fa_min(partial->tally.metric_count, FA_MAX_METRICS);
    fa_metric means[FA_MAX_METRICS];
    for (size_t i = 0; i < count; i++) {
        fa_tally_metric *metric = &partial->tally.metrics[i];
        double mean = fa_tally_value(tally, i); /* which rounding can carry past the limit */
        means[i] = (fa_metric){metric->name, copysign(fmin(fabs(mean), FA_MAX_METRIC), mean)};
        fedagg__v1__partial_sum__metric_weights_entry__init(partial->weight_rows[i] = &partial->weights[i]);
        partial->weights[i].key = metric->name;
        partial->weights[i].value = metric->weight;
    }
    partial->header.metrics = fa_metric_map_of(&partial->metrics, &partial->header.base, means, count);
    partial->about.metric_weights = partial->weight_rows;
    partial->header.n_metrics = partial->about.n_metric_weights = count;
}

static bool allocate(fa_partial *partial, size_t tensors)
{
    partial->header.tensors = calloc(tensors, sizeof *partial->header.tensors);
    partial->tensors = calloc(tensors, sizeof *partial->tensors);
    partial->keys = calloc(tensors, sizeof *partial->keys);
    partial->sections = calloc(2 * tensors, sizeof *partial->sections);
    return partial->header.tensors && partial->tensors && partial->keys && partial->sections;
}

fa_partial *fa_partial_create(const fa_aggregate *aggregate, const fa_tally *tally, fa_error *err)
{
    assert(!aggregate->collapsed);
    fa_partial *partial = malloc(sizeof *partial);
    if (partial) {
        *partial = (fa_partial){FEDAGG__V1__PUSH_HEADER__INIT, FEDAGG__V1__PARTIAL_SUM__INIT, *tally};
    }
    if (!partial || !allocate(partial, aggregate->schema->count)) {
        fa_partial_free(partial);
        fa_fail_memory(err);
        return NULL;
    }
    partial->about.clients = fa_max(fa_tally_clients(tally), 1);
    partial->header.partial_sum = &partial->about;
    partial->header.weighting_case = FEDAGG__V1__PUSH_HEADER__WEIGHTING_WEIGHT;
    partial->header.weight = tally->weight;
    add_metrics(partial, tally);
    for (size_t i = 0; i < aggregate->schema->count; i++) {
        if (aggregate->tensors[i].totals.count > 0) {
            add_tensor(partial, aggregate, i);
        }
    }
    return partial;
}

void fa_partial_free(fa_partial *partial)
{
    if (partial) {
        free(partial->header.tensors);
        free(partial->tensors);
        free(partial->keys);
        free(partial->sections);
        free(partial);
    }
}

Fedagg__V1__PushHeader fa_partial_header(const fa_partial *partial)
{
    return partial->header;
}

const fa_section *fa_partial_sections(const fa_partial *partial, size_t *count)
{
    *count = partial->section_count;
    return partial->sections;
}

bool fa_partial_read(const Fedagg__V1__PartialSum *about, fa_update_meta *meta, fa_metric *metrics,
                     fa_error *err)
{
    if (!about) {
        return true;
    }
    if (about->clients == 0) {
        return fa_fail(err, FA_MALFORMED, "a partial sum must say how many clients are behind it");
    }
    meta->relayed = about->clients;
    fa_metric weights[FA_MAX_METRICS];
    if (!fa_metric_map_read(about->metric_weights, about->n_metric_weights, weights, err)) {
        return false;
    }
    for (size_t k = 0; k < about->n_metric_weights; k++) {
        size_t i = 0;
        while (i < meta->metric_count && strcmp(metrics[i].name, weights[k].name) != 0) {
            i++;
        }
        if (i == meta->metric_count) {
            return fa_fail(err, FA_BAD_METRIC, "metric '%.200s' has a weight, but no value", weights[k].name);
        }
        metrics[i].weight = weights[k].value;
    }
    return true;
}

bool fa_partial_check_parent(const Fedagg__V1__Status *parent, const fa_schema_rules *rules, fa_error *err)
{
    const Fedagg__V1__SumTerms *terms = parent->sum_terms;
    if (!terms) {
        return fa_fail(err, FA_INVALID, "the parent, version %.40s, is too old to take partial sums",
                       parent->server_version);
    }
    if (*terms->refusal) {
        return fa_fail(err, FA_INVALID, "the parent takes no partial sums: %.300s", terms->refusal);
    }
    if ((bool)terms->reproducible != rules->binned) {
        return fa_fail(err, FA_INVALID, "the parent runs %s --reproducible, so a relay must too",
                       terms->reproducible ? "with" : "without");
    }
    return (fa_dtype)terms->accumulate == rules->accumulate ||
           fa_fail(err, FA_INVALID, "the parent runs with --accumulate %s, so a relay must too",
                   fa_name_dtype((fa_dtype)terms->accumulate));
}
