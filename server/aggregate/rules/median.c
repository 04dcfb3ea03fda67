/* Median and trimmed mean: each coordinate by itself, with every update counting alike. */
#include "core/log.h"
#include "server/aggregate/rules/middle.h"
#include "server/aggregate/rules/rule.h"

static bool finish_median(const fa_rule_context *rule, fa_error *err)
{
    return fa_middle_take(rule, fa_median_of(FA_TILES_VALUES, rule->update_buffer->count), err);
}

static bool check_trim(const fa_aggregate_options *options, fa_error *err)
{
    return options->trim_fraction < 0.5 ||
           fa_fail(err, FA_INVALID, "--trim-fraction must be below 0.5, since it is dropped from each end");
}

static bool finish_trimmed(const fa_rule_context *rule, fa_error *err)
{
    double fraction = rule->options->trim_fraction;
    fa_middle middle = {.kind = FA_TILES_VALUES, .count = rule->update_buffer->count};
    middle.dropped = (size_t)(fraction * (double)middle.count);
    if (middle.dropped == 0 && fraction > 0) {
        /* Otherwise one site of three or four could move the model anywhere, under the default fraction. */
        if (middle.count >= 3) {
            middle.dropped = 1;
        } else if (middle.count > 0) {
            fa_log(FA_LOG_WARNING, "a round of %zu has no middle to keep, so it is a plain mean",
                   middle.count);
        }
    }
    return fa_middle_take(rule, middle, err);
}

const fa_rule fa_rule_median = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .reproducible = true,
    .memory = fa_tiles_bytes,
    .finish = finish_median,
};

const fa_rule fa_rule_trimmed_mean = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .reproducible = true,
    .own_options = {"trim-fraction"},
    .check_options = check_trim,
    .memory = fa_tiles_bytes,
    .finish = finish_trimmed,
};
