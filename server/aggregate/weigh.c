#include "server/aggregate/weigh.h"

#include <float.h>
#include <math.h>

#include "server/aggregate/staleness.h"

static bool ignores_weights(const fa_aggregate_options *options)
{
    return options->privacy.noise > 0 || fa_rule_of(options)->is_robust;
}

fa_guards fa_guards_of(const fa_aggregate_options *options)
{
    bool has_bounds = options->clip_norm > 0 || options->max_weight > 0;
    fa_metric_rule rule = fa_rule_of(options)->is_robust ? FA_METRIC_MEDIAN
                          : has_bounds                   ? FA_METRIC_WINSORIZED
                                                         : FA_METRIC_MEAN;
    return (fa_guards){rule, options->max_weight, ignores_weights(options)};
}

double fa_counted_weight(const fa_aggregate_options *options, double claimed)
{
    if (ignores_weights(options)) {
        return 1;
    }
    return options->max_weight > 0 ? fmin(claimed, options->max_weight) : claimed;
}

/* A factor below the normal range has so few bits that rounding could carry the delta well past the bound. It
 * is dropped instead. */
static double clipping_scale(const fa_aggregate_options *options, double norm, double weight)
{
    double scale = options->clip_norm / norm;
    double least = options->accumulate == FA_F32 ? FLT_MIN : DBL_MIN;
    return scale * fmin(weight, 1) < least ? 0 : scale;
}

void fa_weigh_meta(fa_combiner *combiner, const fa_update_meta *meta)
{
    if (combiner->rule->count && meta->weight > 0) {
        combiner->rule->count(combiner, meta);
    }
}

static void weigh(fa_combiner *combiner, fa_staged_update *update, double control_norm)
{
    const fa_aggregate_options *options = combiner->options;
    double weight = fa_counted_weight(options, update->meta.weight);
    for (size_t purpose = 0; purpose < FA_PURPOSES; purpose++) {
        update->terms[purpose].weight = weight;
    }
    if (options->clip_norm > 0 && update->norm > options->clip_norm) {
        update->terms[FA_PARAMETER].scale = update->terms[FA_STATISTIC].scale =
            clipping_scale(options, update->norm, weight);
        combiner->clipped++;
    }
    fa_staleness_discount(options, update);
    fa_weigh_meta(combiner, &update->meta);
    if (combiner->rule->weigh) {
        combiner->rule->weigh(options, update);
    }
    if (control_norm > options->clip_norm) {
        update->terms[FA_CONTROL].scale = clipping_scale(options, control_norm, 1);
    }
    fa_outliers_note(combiner->outliers, update);
}

/* Each from the version that it trained on. Neighbours with the same one are measured together. */
static bool measure(fa_norm_meter *norm_meter, fa_staged_update *const *batch, size_t count, bool samples,
                    fa_error *err)
{
    bool ok = true;
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && batch[end]->base == batch[first]->base) {
            end++;
        }
        ok = fa_norm_meter_measure(norm_meter, batch + first, end - first, batch[first]->base, samples, err);
    }
    return ok;
}

/* Norms that only show outliers, on the page and in the log. No failure to get them is a reason to stop the
 * run. */
static void survey(fa_combiner *combiner, fa_staged_update *const *batch, size_t count)
{
    const fa_aggregate_options *options = combiner->options;
    fa_error ignored;
    if (!combiner->norm_meter && options->norms != FA_NORMS_OFF) {
        combiner->norm_meter =
            fa_norm_meter_create(combiner->schema, false, fa_engine_team(combiner->engine), &ignored);
    }
    if (!combiner->norm_meter ||
        !measure(combiner->norm_meter, batch, count, options->norms == FA_NORMS_SAMPLED, &ignored)) {
        for (size_t k = 0; k < count; k++) {
            batch[k]->norm = NAN;
        }
    }
}

bool fa_weigh(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    double control_norms[FA_MAX_BATCH] = {0};
    if (combiner->control_norm_meter) {
        if (!measure(combiner->control_norm_meter, batch, count, false, err)) {
            return false;
        }
        for (size_t k = 0; k < count; k++) {
            control_norms[k] = batch[k]->norm;
        }
    }
    if (combiner->options->clip_norm == 0) {
        survey(combiner, batch, count);
    } else if (!measure(combiner->norm_meter, batch, count, false, err)) {
        return false;
    }
    for (size_t k = 0; k < count; k++) {
        if (batch[k]->meta.weight > 0) {
            weigh(combiner, batch[k], control_norms[k]);
        }
    }
    return true;
}
