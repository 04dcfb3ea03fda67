/* Krum, Multi-Krum and Bulyan, which rank whole updates and leave out the worst.
 *
 * The ranking looks only at floats, since a counter of batches would outweigh them all. An update could thus
 * rank well and lie in its integers, so those take the median of the whole round. */
#include <inttypes.h>

#include "core/checked.h"
#include "core/log.h"
#include "server/aggregate/rules/blas_memory.h"
#include "server/aggregate/rules/middle.h"
#include "server/aggregate/rules/ranking.h"
#include "server/aggregate/rules/rule.h"

extern const fa_rule fa_rule_bulyan;

/* ---- Conditions */

static uint64_t fewest_updates(const fa_aggregate_options *options)
{
    return (fa_rule_of(options) == &fa_rule_bulyan ? 4 : 2) * options->byzantine + 3;
}

static bool check_counts(const fa_aggregate_options *options, fa_error *err)
{
    if (options->clients_per_round > FA_MAX_RANKED) {
        return fa_fail(
            err, FA_INVALID,
            "--aggregator %s compares every pair of updates, so --clients-per-round can be at most %d",
            options->aggregator, FA_MAX_RANKED);
    }
    return options->min_clients == 0 || options->min_clients >= fewest_updates(options) ||
           fa_fail(err, FA_INVALID,
                   "--aggregator %s needs %" PRIu64 " updates to withstand --byzantine %" PRIu64
                   ", but a round can close with %" PRIu64 "; raise %s, or lower --byzantine",
                   options->aggregator, fewest_updates(options), options->byzantine, options->min_clients,
                   options->min_clients < options->clients_per_round ? "--min-clients"
                                                                     : "--clients-per-round");
}

static bool check_keep(const fa_aggregate_options *options, fa_error *err)
{
    return check_counts(options, err) &&
           (options->min_clients == 0 || options->krum_keep + options->byzantine <= options->min_clients ||
            fa_fail(err, FA_INVALID,
                    "--krum-keep %" PRIu64 " could keep a bad update: a round can close with %" PRIu64
                    " updates (--min-clients), and --byzantine is %" PRIu64,
                    options->krum_keep, options->min_clients, options->byzantine));
}

/* ---- Finishing a round */

/* Abstentions can leave too few to rank. A median is still safe while the good updates are a majority. */
static bool finish_short(const fa_rule_context *rule, fa_error *err)
{
    const fa_aggregate_options *options = rule->options;
    fa_update_buffer *update_buffer = rule->update_buffer;
    bool has_majority = update_buffer->count > 2 * options->byzantine;
    if (update_buffer->count > 0) {
        fa_log(FA_LOG_WARNING, "%s needs %" PRIu64 " updates, and abstentions have left %zu, so %s",
               options->aggregator, fewest_updates(options), update_buffer->count,
               has_majority ? "this round takes their median" : "the model is unchanged");
    }
    update_buffer->left_out = has_majority ? 0 : update_buffer->count;
    return !has_majority || fa_middle_take(rule, fa_median_of(FA_TILES_VALUES, update_buffer->count), err);
}

static bool settle_counters(const fa_rule_context *rule, fa_error *err)
{
    return fa_middle_take(rule, fa_median_of(FA_TILES_COUNTERS, rule->update_buffer->count), err);
}

static bool keep_best(const fa_rule_context *rule, uint64_t most, fa_error *err)
{
    fa_update_buffer *update_buffer = rule->update_buffer;
    if (update_buffer->count < fewest_updates(rule->options)) {
        return finish_short(rule, err);
    }
    size_t kept = fa_min(most, update_buffer->count - rule->options->byzantine);
    update_buffer->left_out = update_buffer->count - kept;
    return fa_rank_update_buffer(rule, 1, err) &&
           fa_engine_fold_afresh(rule->engine, update_buffer->updates, kept, err) &&
           settle_counters(rule, err);
}

static bool finish_krum(const fa_rule_context *rule, fa_error *err)
{
    return keep_best(rule, 1, err);
}

static bool finish_multi_krum(const fa_rule_context *rule, fa_error *err)
{
    uint64_t asked = rule->options->krum_keep;
    return keep_best(rule, asked > 0 ? asked : UINT64_MAX, err);
}

static bool finish_bulyan(const fa_rule_context *rule, fa_error *err)
{
    fa_update_buffer *update_buffer = rule->update_buffer;
    if (update_buffer->count < fewest_updates(rule->options)) {
        return finish_short(rule, err);
    }
    size_t byzantine = rule->options->byzantine;
    update_buffer->left_out = 2 * byzantine;
    fa_middle middle = {.kind = FA_TILES_VALUES,
                        .count = update_buffer->count - update_buffer->left_out,
                        .dropped = byzantine,
                        .nearest = true};
    return fa_rank_update_buffer(rule, middle.count, err) && fa_middle_take(rule, middle, err) &&
           settle_counters(rule, err);
}

const fa_rule fa_rule_krum = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .own_options = {"byzantine"},
    .check_options = check_counts,
    .memory = fa_ranking_bytes,
    .address_space = fa_blas_address_space,
    .finish = finish_krum,
};

const fa_rule fa_rule_multi_krum = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .own_options = {"byzantine", "krum-keep"},
    .check_options = check_keep,
    .memory = fa_ranking_bytes,
    .address_space = fa_blas_address_space,
    .finish = finish_multi_krum,
};

const fa_rule fa_rule_bulyan = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .own_options = {"byzantine"},
    .check_options = check_counts,
    .memory = fa_ranking_bytes,
    .address_space = fa_blas_address_space,
    .finish = finish_bulyan,
};
