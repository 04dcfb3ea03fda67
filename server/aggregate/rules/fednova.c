/* FedNova (Wang et al. 2020). Each delta is divided by its client's local steps, and their mean is multiplied
 * by the round's mean steps. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/element.h"
#include "kernels/exact.h"
#include "server/aggregate/rules/rule.h"

#define STEPS_METRIC "local_steps"

/* With at least one step no term grows, and validation leaves room for a mean to grow this much. */
#define MOST_STEPS 0x1p24

/* The rule's state: the local steps of the round's updates, for their weighted mean. */
typedef struct {
    fa_exact sum, weight;
} step_sums;

static bool open_state(fa_rule_context *rule, fa_error *err)
{
    rule->state = calloc(1, sizeof(step_sums));
    return rule->state || fa_fail_memory(err);
}

static void begin_round(void *state)
{
    *(step_sums *)state = (step_sums){0};
}

static const fa_metric *find_steps(const fa_update_meta *meta)
{
    for (size_t i = 0; i < meta->metric_count; i++) {
        if (strcmp(meta->metrics[i].name, STEPS_METRIC) == 0) {
            return &meta->metrics[i];
        }
    }
    return NULL;
}

static bool admit(const fa_staged_update *update, const fa_entry **at_fault, fa_error *err)
{
    (void)at_fault;
    const fa_metric *steps = find_steps(&update->meta);
    if (!steps) {
        return fa_fail(err, FA_INCOMPLETE,
                       "fednova needs the metric '" STEPS_METRIC
                       "': how many optimiser steps this update took");
    }
    return (steps->value >= 1 && steps->value <= MOST_STEPS) ||
           fa_fail(err, FA_BAD_METRIC, "metric '" STEPS_METRIC "': expected 1 to 2^24, got %.9g",
                   steps->value);
}

/* Stored updates are not admitted again, so this relies on nothing. */
static double steps_of(const fa_update_meta *meta)
{
    const fa_metric *steps = find_steps(meta);
    return steps ? fmin(fmax(steps->value, 1), MOST_STEPS) : 1;
}

static bool weigh(const fa_rule_context *rule, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    (void)rule, (void)err;
    for (size_t k = 0; k < count; k++) {
        batch[k]->terms[FA_PARAMETER].scale /= steps_of(&batch[k]->meta);
    }
    return true;
}

/* The sums are exact, so that the order of the updates does not show in the result. */
static void count(void *state, const fa_update_meta *meta, double weight)
{
    step_sums *steps = state;
    steps->weight = fa_exact_add(steps->weight, fa_exact_of_weight(weight));
    steps->sum = fa_exact_add(steps->sum, fa_exact_of_weight(weight * steps_of(meta)));
}

static double in_units(fa_exact exact)
{
    double value = 0;
    for (size_t i = FA_COUNT(exact.limbs); i-- > 0;) {
        value = value * 0x1p64 + (double)exact.limbs[i];
    }
    return value;
}

/* The squared length of the step that those tensors are about to take, in units of --clip-norm. */
static double squared_step(const fa_rule_context *rule, fa_purpose purpose)
{
    const fa_schema *schema = rule->schema;
    double squares = 0;
    for (const fa_entry *entry = schema->entries; entry < schema->entries + schema->count; entry++) {
        const fa_tensor_sum *sent = &rule->aggregate->tensors[entry - schema->entries];
        if (entry->purpose != purpose || !sent->has_sum) {
            continue;
        }
        const void *sums = fa_aggregate_sum(rule->aggregate, entry, 0);
        double base_share = sent->totals.delta_weight / sent->totals.weight - 1;
        for (uint64_t i = 0; i < entry->elements; i++) {
            fa_pager_trim_at(i);
            double step =
                fa_element_load(entry->sum_dtype, sums, i) / sent->totals.weight +
                base_share * fa_element_load(entry->tensor->dtype, schema->values + entry->offset, i);
            step /= rule->options->clip_norm;
            squares += step * step;
        }
    }
    return squares;
}

/* Each delta has been clipped, but a client that overstates its steps lengthens everyone's. So the parameters
 * get only as much of the clip as the statistics have left. */
static double most_steps_within_clip(const fa_rule_context *rule)
{
    double per_step = squared_step(rule, FA_PARAMETER);
    double left = fmax(1 - squared_step(rule, FA_STATISTIC), 0);
    /* At one step it is a plain mean of clipped deltas, or less. */
    return per_step > 0 ? fmax(sqrt(left / per_step), 1) : INFINITY;
}

static bool finish_round(const fa_rule_context *rule, fa_error *err)
{
    (void)err;
    if (rule->tally->weight == 0) {
        return true;
    }
    const step_sums *sums = rule->state;
    double steps = in_units(sums->sum) / in_units(sums->weight);
    if (rule->options->clip_norm > 0) {
        steps = fmin(steps, most_steps_within_clip(rule));
    }
    for (size_t i = 0; i < rule->schema->count; i++) {
        fa_totals *totals = &rule->aggregate->tensors[i].totals;
        if (rule->schema->entries[i].purpose == FA_PARAMETER && totals->count > 0) {
            fa_totals_divide_by(totals, totals->weight / steps);
        }
    }
    return true;
}

const fa_rule fa_rule_fednova = {.reproducible = true,
                                 .extrapolates = true,
                                 .admit = admit,
                                 .open = open_state,
                                 .close = free,
                                 .begin_round = begin_round,
                                 .weigh = weigh,
                                 .count = count,
                                 .finish = finish_round};
