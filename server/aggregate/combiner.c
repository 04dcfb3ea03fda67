#include "server/aggregate/combiner.h"

#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "server/aggregate/fold/collapse.h"
#include "server/aggregate/privacy/mechanism.h"
#include "server/aggregate/rules/unmask.h"

bool fa_combiner_open(fa_combiner *combiner, const fa_aggregate_options *options, const fa_state *state,
                      const fa_schema *schema, uint64_t version, fa_error *err)
{
    *combiner = (fa_combiner){.options = options, .schema = schema, .rule = fa_rule_of(options)};
    combiner->outliers = calloc(1, sizeof *combiner->outliers);
    if (!combiner->outliers) {
        return fa_fail_memory(err);
    }
    combiner->optimizer = fa_optimizer_open(&options->optimizer, state, schema, version, err);
    if (!combiner->optimizer || !fa_aggregate_init(&combiner->aggregate, schema, err)) {
        return false;
    }
    combiner->engine = fa_engine_create(&combiner->aggregate, options->threads, err);
    if (!combiner->engine) {
        return false;
    }
    combiner->closing_pass =
        fa_closing_pass_create(&combiner->aggregate, combiner->engine, combiner->optimizer, err);
    if (!combiner->closing_pass) {
        return false;
    }
    fa_team *team = fa_engine_team(combiner->engine);
    if (options->mode == FA_MODE_ASYNC) {
        combiner->rebaser = fa_rebaser_create(&combiner->aggregate, options->clip_norm > 0, team, err);
        if (!combiner->rebaser) {
            return false;
        }
    }
    if (options->clip_norm > 0 && !combiner->rule->is_masked) {
        combiner->norm_meter = fa_norm_meter_create(schema, false, team, err);
        if (!combiner->norm_meter) {
            return false;
        }
    }
    combiner->context =
        (fa_rule_context){options, schema, &combiner->aggregate, combiner->engine, &combiner->update_buffer};
    return !combiner->rule->open || combiner->rule->open(&combiner->context, err);
}

void fa_combiner_close(fa_combiner *combiner)
{
    if (combiner->rule && combiner->rule->close) {
        combiner->rule->close(combiner->context.state);
    }
    fa_update_buffer_clear(&combiner->update_buffer);
    fa_closing_pass_free(combiner->closing_pass);
    fa_optimizer_free(combiner->optimizer);
    fa_norm_meter_free(combiner->norm_meter);
    free(combiner->outliers);
    fa_rebaser_free(combiner->rebaser);
    fa_engine_free(combiner->engine);
    fa_aggregate_close(&combiner->aggregate);
}

void fa_combiner_restore_clipped(fa_combiner *combiner, uint64_t clipped)
{
    combiner->clipped = clipped;
}

/* ---- Weighing and adding updates */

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

bool fa_rereads_updates(const fa_aggregate_options *options)
{
    const fa_rule *rule = fa_rule_of(options);
    return !rule->is_masked &&
           (rule->buffers_updates || options->clip_norm > 0 || options->norms == FA_NORMS_EXACT);
}

static double counted_weight(const fa_aggregate_options *options, double sent)
{
    if (ignores_weights(options)) {
        return 1;
    }
    return options->max_weight > 0 ? fmin(sent, options->max_weight) : sent;
}

void fa_combiner_count(fa_combiner *combiner, const fa_update_meta *meta)
{
    if (combiner->rule->count && meta->weight > 0) {
        combiner->rule->count(combiner->context.state, meta, counted_weight(combiner->options, meta->weight));
    }
}

void fa_combiner_forget_counts(fa_combiner *combiner)
{
    if (combiner->rule->begin_round) {
        combiner->rule->begin_round(combiner->context.state);
    }
}

/* Staleness shortens the step of the parameters only. Statistics and counters are values, and take no step.
 */
static void weigh(fa_combiner *combiner, fa_staged_update *update)
{
    const fa_aggregate_options *options = combiner->options;
    fa_term *terms = update->terms;
    double weight = counted_weight(options, update->meta.weight);
    for (size_t purpose = 0; purpose < FA_PURPOSES; purpose++) {
        terms[purpose].weight = weight;
    }
    if (options->clip_norm > 0) {
        double scale = fa_clipping_scale(combiner->schema, options->clip_norm, update->norm, weight);
        terms[FA_PARAMETER].scale = scale;
        terms[FA_STATISTIC].scale = scale * fa_clipped_statistic_share(&update->meta);
        combiner->clipped += update->norm > options->clip_norm;
    }
    if (update->meta.staleness > 0) {
        terms[FA_PARAMETER].scale *= pow(1 + (double)update->meta.staleness, -options->staleness_exponent);
    }
    fa_combiner_count(combiner, &update->meta);
    fa_outliers_note(combiner->outliers, update);
}

/* Without --clip-norm, the norms only show outliers, so a failure to measure them does not stop the run. */
static bool weigh_group(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    const fa_aggregate_options *options = combiner->options;
    if (combiner->rule->is_masked) { /* each site has weighed and clipped its own update */
        for (size_t k = 0; k < count; k++) {
            batch[k]->norm = NAN;
        }
        return true;
    }
    /* A norm without the tensors that may be shorter would say little. */
    if (!combiner->norm_meter && options->norms != FA_NORMS_OFF && !combiner->rule->may_be_shorter) {
        combiner->norm_meter =
            fa_norm_meter_create(combiner->schema, false, fa_engine_team(combiner->engine), err);
    }
    bool clips = options->clip_norm > 0;
    bool samples = !clips && options->norms == FA_NORMS_SAMPLED;
    double norms[FA_MAX_BATCH];
    bool has_norms = combiner->norm_meter &&
                     fa_norm_meter_measure(combiner->norm_meter, batch, count, samples, norms, err);
    if (clips && !has_norms) {
        return false;
    }
    for (size_t k = 0; k < count; k++) {
        batch[k]->norm = has_norms ? norms[k] : NAN;
        if (batch[k]->meta.weight > 0) {
            weigh(combiner, batch[k]);
        }
    }
    return !combiner->rule->weigh || combiner->rule->weigh(&combiner->context, batch, count, err);
}

static bool rebase_group(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    return !combiner->rebaser || fa_rebase(combiner->rebaser, batch, count, err);
}

typedef bool group_step(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err);

/* Only the fold takes more than FA_MAX_BATCH updates at once. */
static bool in_groups(group_step *step, fa_combiner *combiner, fa_staged_update *const *batch, size_t count,
                      fa_error *err)
{
    bool ok = true;
    for (size_t first = 0; ok && first < count; first += FA_MAX_BATCH) {
        ok = step(combiner, batch + first, fa_min(count - first, FA_MAX_BATCH), err);
    }
    return ok;
}

bool fa_combiner_add(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    return in_groups(weigh_group, combiner, batch, count, err) &&
           (combiner->rule->buffers_updates || fa_engine_fold(combiner->engine, batch, count, err)) &&
           in_groups(rebase_group, combiner, batch, count, err);
}

bool fa_needs_whole_sums(const fa_aggregate_options *options)
{
    const fa_rule *rule = fa_rule_of(options);
    return rule->buffers_updates || rule->finish || fa_is_private(&options->privacy);
}

bool fa_combiner_can_defer(const fa_combiner *combiner, fa_staged_update *const *batch, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        if (batch[k]->base) { /* it is stale, so the sums must be rebased after its fold */
            return false;
        }
    }
    return !fa_needs_whole_sums(combiner->options) && fa_engine_can_defer(batch, count);
}

bool fa_combiner_defer(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    return in_groups(weigh_group, combiner, batch, count, err) &&
           fa_engine_defer(combiner->engine, batch, count, err);
}

bool fa_combiner_retire(fa_combiner *combiner, fa_staged_update *update, fa_payload_file *file, fa_error *err)
{
    *file = update->stage.file;
    bool wanted = combiner->rule->buffers_updates && update->meta.weight > 0;
    if (wanted && fa_update_buffer_add(&combiner->update_buffer, update, err)) {
        return true;
    }
    fa_update_release(update);
    return !wanted;
}

/* ---- Finishing a round */

bool fa_combiner_unmask(fa_combiner *combiner, const fa_unmasked_group *groups, size_t count, fa_error *err)
{
    return fa_unmask(&combiner->context, groups, count, err);
}

static bool add_noise(fa_combiner *combiner, fa_error *err)
{
    combiner->noised = combiner->noised || !fa_is_private(&combiner->options->privacy) ||
                       fa_mechanism_apply(&combiner->options->privacy, combiner->options->clip_norm,
                                          combiner->options->clients_per_round, &combiner->aggregate,
                                          fa_engine_team(combiner->engine), err);
    return combiner->noised;
}

static bool finish_sums(fa_combiner *combiner, const fa_tally *tally, fa_error *err)
{
    const fa_rule *rule = combiner->rule;
    fa_aggregate_collapse(&combiner->aggregate, fa_engine_team(combiner->engine));
    combiner->context.tally = tally;
    combiner->rule_finished =
        combiner->rule_finished || !rule->finish || rule->finish(&combiner->context, err);
    return combiner->rule_finished && add_noise(combiner, err);
}

bool fa_combiner_finish(fa_combiner *combiner, const fa_tally *tally, fa_closing_target *target,
                        fa_error *err)
{
    return (!fa_needs_whole_sums(combiner->options) || finish_sums(combiner, tally, err)) &&
           fa_closing_pass_run(combiner->closing_pass, target, err);
}

bool fa_combiner_finish_merged(fa_combiner *combiner, fa_aggregate *sums, const fa_tally *tally,
                               fa_closing_target *target, fa_error *err)
{
    fa_aggregate own = combiner->aggregate;
    combiner->aggregate = *sums;
    bool ok = fa_combiner_finish(combiner, tally, target, err);
    combiner->aggregate = own;
    combiner->rule_finished = combiner->noised = false;
    return ok;
}

void fa_combiner_begin_round(fa_combiner *combiner)
{
    combiner->rule_finished = combiner->noised = false;
    combiner->clipped = 0;
    fa_outliers_end_round(combiner->outliers);
    fa_combiner_forget_counts(combiner);
    fa_update_buffer_clear(&combiner->update_buffer);
    fa_aggregate_reset(&combiner->aggregate);
}
