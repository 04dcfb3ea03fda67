#include "server/run/options/options.h"

#include <inttypes.h>

#include "kernels/totals.h"
#include "secure/protocol.h"
#include "server/aggregate/rules/rule.h"
#include "server/aggregate/rules/update_buffer.h"

#define SMALLEST_RANGE 1e-9
#define LARGEST_RANGE 1e9

bool fa_conflicts_check(const char *option, const fa_conflict *rows, size_t count, fa_error *err)
{
    for (const fa_conflict *row = rows; row < rows + count; row++) {
        if (row->applies) {
            return fa_fail(err, FA_INVALID, "%s cannot be combined with %s: %s", option, row->other,
                           row->reason);
        }
    }
    return true;
}

static bool check_async(const fa_run_options *config, const char *rule, fa_error *err)
{
    const char *no_rounds = "clients train whenever they are free, not round by round";
    const fa_conflict rows[] = {
        {!fa_rule_of(&config->aggregate)->takes_stale, rule,
         "that rule needs updates that trained on the same version"},
        {config->cohort.on, "--cohort or --roster", no_rounds},
        {config->hold, "--hold", no_rounds},
    };
    return fa_conflicts_check("--mode async", rows, FA_COUNT(rows), err);
}

static bool check_reproducible(const fa_aggregate_options *options, const char *rule, fa_error *err)
{
    const fa_conflict rows[] = {
        {!fa_rule_of(options)->reproducible, rule,
         "that rule's result can depend on the order or the machine"},
        {options->mode == FA_MODE_ASYNC, "--mode async", "an update's discount depends on when it arrives"},
        {options->accumulate == FA_F32, "--accumulate f32", "it has sums of its own kind"},
    };
    return fa_conflicts_check("--reproducible", rows, FA_COUNT(rows), err);
}

static bool check_private(const fa_run_options *config, const char *rule, fa_error *err)
{
    const fa_conflict rows[] = {
        {!fa_rule_of(&config->aggregate)->takes_noise, rule,
         "the noise covers one client's share of a plain sum, and no more"},
        {config->aggregate.mode == FA_MODE_ASYNC, "--mode async",
         "a round would have no fixed set of clients to hide one among"},
        {config->aggregate.reproducible, "--reproducible", "noise that can be reproduced can be subtracted"},
        {config->aggregate.accumulate == FA_F32, "--accumulate f32",
         "its rounding could carry a client's share past the clip"},
        {config->aggregate.max_weight > 0, "--max-weight", "every update counts equally"},
        {*config->keep_best.metric != '\0', "--keep-best",
         "the choice of version would reveal metrics that have no noise"},
    };
    return fa_conflicts_check("--dp-noise", rows, FA_COUNT(rows), err);
}

static bool check_secure(const fa_aggregate_options *options, const char *rule, fa_error *err)
{
    const fa_conflict rows[] = {
        {!fa_rule_of(options)->is_masked, rule,
         "that rule needs each client's own update, and the daemon sees only their sum"},
        {options->mode == FA_MODE_ASYNC, "--mode async", "a group's sites must train on the same version"},
        {options->reproducible, "--reproducible",
         "the rounding of masked values depends on who is in each group"},
    };
    if (!fa_conflicts_check("--secure-aggregation", rows, FA_COUNT(rows), err)) {
        return false;
    }
    if (options->clients_per_round > 0 && options->min_clients < FA_GROUP_MIN) {
        return fa_fail(err, FA_INVALID,
                       "--secure-aggregation needs %s of at least %d: each of two sites could work out the "
                       "other's update from their sum",
                       options->clients_per_round < FA_GROUP_MIN ? "--clients-per-round" : "--min-clients",
                       FA_GROUP_MIN);
    }
    return (options->secure.range >= SMALLEST_RANGE && options->secure.range <= LARGEST_RANGE) ||
           fa_fail(err, FA_INVALID, "--secure-range must be from %g to %g", SMALLEST_RANGE, LARGEST_RANGE);
}

static bool check_compressed(const fa_aggregate_options *options, const char *rule, fa_error *err)
{
    const fa_conflict rows[] = {
        {fa_rule_of(options)->is_external, rule, "the admin's result is published exactly as it was sent"},
        {fa_rule_of(options)->may_be_shorter != NULL, rule,
         "that rule makes new factors in each round, which are not a small change to the old ones"},
    };
    return fa_conflicts_check("--download-compression", rows, FA_COUNT(rows), err);
}

static bool check_numbers(const fa_run_options *config, fa_error *err)
{
    if (config->cohort.on && !(config->cohort.over_selection >= 1 && config->cohort.over_selection <= 100)) {
        return fa_fail(err, FA_INVALID,
                       "--over-select must be from 1 to 100: 1.3 gives 30%% more places than a round needs");
    }
    if (config->aggregate.max_weight > 0 && config->aggregate.max_weight < FA_MIN_WEIGHT) {
        return fa_fail(err, FA_INVALID,
                       "--max-weight is below 2^-32, the least weight that an update can have");
    }
    if (fa_rule_of(&config->aggregate)->buffers_updates &&
        config->aggregate.clients_per_round > FA_MAX_BUFFERED) {
        return fa_fail(err, FA_INVALID, "%s keeps a whole round, so --clients-per-round can be at most %d",
                       fa_rule_option(&config->aggregate).text, FA_MAX_BUFFERED);
    }
    return true;
}

bool fa_run_options_finish(fa_run_options *config, fa_error *err)
{
    fa_aggregate_options *aggregate = &config->aggregate;
    config->cohort.on |= config->cohort.roster != NULL;
    if (aggregate->min_clients == 0) {
        aggregate->min_clients = aggregate->clients_per_round;
    }
    if (aggregate->clients_per_round > 0 && aggregate->min_clients > aggregate->clients_per_round) {
        return fa_fail(err, FA_INVALID,
                       "--min-clients (%" PRIu64 ") cannot be more than --clients-per-round (%" PRIu64
                       "), at which a round closes",
                       aggregate->min_clients, aggregate->clients_per_round);
    }
    fa_name rule = fa_name_of("--aggregator %s", aggregate->aggregator);
    bool (*check_own)(const fa_aggregate_options *, fa_error *) = fa_rule_of(aggregate)->check_options;
    return (!aggregate->secure.on || check_secure(aggregate, rule.text, err)) &&
           (aggregate->privacy.noise == 0 || check_private(config, rule.text, err)) &&
           (!aggregate->reproducible || check_reproducible(aggregate, rule.text, err)) &&
           (aggregate->mode == FA_MODE_SYNC || check_async(config, rule.text, err)) &&
           (aggregate->download_compression == FA_DOWNLOADS_WHOLE ||
            check_compressed(aggregate, rule.text, err)) &&
           fa_privacy_check_options(&aggregate->privacy, aggregate->clip_norm, err) &&
           check_numbers(config, err) && fa_optimizer_check_options(&aggregate->optimizer, err) &&
           (!check_own || check_own(aggregate, err));
}
