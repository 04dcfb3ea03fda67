/* Median and trimmed mean: each coordinate by itself, with every update counting alike. */
#include "core/log.h"
#include "server/aggregate/rules/robust/middle.h"
#include "server/aggregate/rules/robust/robust.h"

static uint64_t memory(const fa_aggregate_options *options, const fa_schema *schema)
{
    (void)schema;
    return fa_tiles_bytes(options);
}

static bool close_median(fa_combiner *combiner, const fa_tally *tally, fa_error *err)
{
    (void)tally;
    return fa_middle_take(combiner, fa_median_of(FA_TILES_VALUES, combiner->update_buffer.count), err);
}

static bool check_trim(const fa_aggregate_options *options, fa_error *err)
{
    return options->trim_fraction < 0.5 ||
           fa_fail(err, FA_INVALID, "--trim-fraction must be below 0.5, since it is dropped from each end");
}

static bool close_trimmed(fa_combiner *combiner, const fa_tally *tally, fa_error *err)
{
    (void)tally;
    double fraction = combiner->options->trim_fraction;
    fa_middle middle = {.kind = FA_TILES_VALUES, .count = combiner->update_buffer.count};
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
    return fa_middle_take(combiner, middle, err);
}

const fa_rule fa_rule_median = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .reproducible = true,
    .memory = memory,
    .close = close_median,
};

const fa_rule fa_rule_trimmed_mean = {
    .is_robust = true,
    .buffers_updates = true,
    .needs_whole = true,
    .reproducible = true,
    .check_options = check_trim,
    .memory = memory,
    .close = close_trimmed,
};
