#include "server/aggregate/combiner.h"

#include <stdlib.h>

#include "server/aggregate/fold/collapse.h"
#include "server/aggregate/privacy/mechanism.h"
#include "server/aggregate/privacy/options.h"
#include "server/aggregate/weigh.h"

bool fa_combiner_open(fa_combiner *combiner, const fa_aggregate_options *options, const fa_state *state,
                      const fa_schema *schema, uint64_t version, fa_error *err)
{
    *combiner =
        (fa_combiner){.options = options, .state = state, .schema = schema, .rule = fa_rule_of(options)};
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
    fa_team *team = fa_engine_team(combiner->engine);
    if (options->mode == FA_MODE_ASYNC) {
        combiner->rebaser = fa_rebaser_create(&combiner->aggregate, options->clip_norm > 0, team, err);
        if (!combiner->rebaser) {
            return false;
        }
    }
    if (options->clip_norm > 0 && combiner->rule->has_controls) {
        combiner->control_norm_meter = fa_norm_meter_create(schema, true, team, err);
        if (!combiner->control_norm_meter) {
            return false;
        }
    }
    if (options->clip_norm > 0) {
        combiner->norm_meter = fa_norm_meter_create(schema, false, team, err);
        return combiner->norm_meter != NULL;
    }
    return true;
}

void fa_combiner_close(fa_combiner *combiner)
{
    fa_update_buffer_clear(&combiner->update_buffer);
    fa_optimizer_free(combiner->optimizer);
    fa_norm_meter_free(combiner->norm_meter);
    fa_norm_meter_free(combiner->control_norm_meter);
    free(combiner->outliers);
    fa_rebaser_free(combiner->rebaser);
    fa_engine_free(combiner->engine);
    fa_aggregate_close(&combiner->aggregate);
}

bool fa_combiner_add(fa_combiner *combiner, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    return fa_weigh(combiner, batch, count, err) &&
           (combiner->rule->buffers_updates || fa_engine_fold(combiner->engine, batch, count, err)) &&
           (!combiner->rebaser || fa_rebase(combiner->rebaser, batch, count, err));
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

static bool add_noise(fa_combiner *combiner, fa_error *err)
{
    combiner->noised = combiner->noised || !fa_is_private(&combiner->options->privacy) ||
                       fa_mechanism_apply(&combiner->options->privacy, combiner->options->clip_norm,
                                          combiner->options->clients_per_round, &combiner->aggregate,
                                          fa_engine_team(combiner->engine), err);
    return combiner->noised;
}

bool fa_combiner_finish(fa_combiner *combiner, const fa_tally *tally, uint64_t version,
                        fa_tensor_notes *notes, fa_error *err)
{
    const fa_rule *rule = combiner->rule;
    fa_aggregate_collapse(&combiner->aggregate, fa_engine_team(combiner->engine));
    combiner->closed = combiner->closed || !rule->close || rule->close(combiner, tally, err);
    if (!combiner->closed || !add_noise(combiner, err)) {
        return false;
    }
    fa_optimizer_step(combiner->optimizer, &combiner->aggregate, fa_engine_team(combiner->engine), version,
                      notes);
    fa_engine_finish(combiner->engine, version, notes);
    return true;
}

bool fa_combiner_finish_merged(fa_combiner *combiner, fa_aggregate *sums, const fa_tally *tally,
                               uint64_t version, fa_tensor_notes *notes, fa_error *err)
{
    fa_aggregate own = combiner->aggregate;
    combiner->aggregate = *sums;
    bool ok = fa_combiner_finish(combiner, tally, version, notes, err);
    combiner->aggregate = own;
    combiner->closed = combiner->noised = false;
    return ok;
}

void fa_combiner_begin_round(fa_combiner *combiner)
{
    combiner->closed = combiner->noised = false;
    combiner->clipped = 0;
    fa_outliers_end_round(combiner->outliers);
    combiner->steps = (fa_step_sums){0};
    fa_update_buffer_clear(&combiner->update_buffer);
    fa_aggregate_reset(&combiner->aggregate);
}
