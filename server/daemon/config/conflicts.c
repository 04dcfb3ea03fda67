/* Options that cannot be combined, each with its reason. */
#include <inttypes.h>
#include <string.h>

#include "kernels/totals.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/privacy/options.h"
#include "server/aggregate/rules/rule.h"
#include "server/aggregate/rules/update_buffer.h"

typedef struct {
    bool applies;
    const char *other, *reason;
} conflict;

static bool check(const char *option, const conflict *rows, size_t count, fa_error *err)
{
    for (const conflict *row = rows; row < rows + count; row++) {
        if (row->applies) {
            return fa_fail(err, FA_INVALID, "%s cannot be combined with %s: %s", option, row->other,
                           row->reason);
        }
    }
    return true;
}

static bool check_async(const fa_config *config, const char *rule, fa_error *err)
{
    const char *no_rounds = "clients train whenever they are free, not round by round";
    const conflict rows[] = {
        {!fa_rule_of(config)->takes_stale, rule, "that rule needs updates that trained on the same version"},
        {config->cohort.on, "--cohort or --roster", no_rounds},
        {config->hold, "--hold", no_rounds},
    };
    return check("--mode async", rows, FA_COUNT(rows), err);
}

static bool check_reproducible(const fa_config *config, const char *rule, fa_error *err)
{
    const conflict rows[] = {
        {!fa_rule_of(config)->reproducible, rule,
         "that rule's result can depend on the order or the machine"},
        {config->mode == FA_MODE_ASYNC, "--mode async", "an update's discount depends on when it arrives"},
        {config->accumulate == FA_F32, "--accumulate f32", "it has sums of its own kind"},
    };
    return check("--reproducible", rows, FA_COUNT(rows), err);
}

static bool check_private(const fa_config *config, const char *rule, fa_error *err)
{
    const conflict rows[] = {
        {strcmp(config->aggregator, "fedavg") != 0, rule,
         "the noise covers one client's share of a plain sum, and no more"},
        {config->mode == FA_MODE_ASYNC, "--mode async",
         "a round would have no fixed set of clients to hide one among"},
        {config->reproducible, "--reproducible", "noise that can be reproduced can be subtracted"},
        {config->accumulate == FA_F32, "--accumulate f32",
         "its rounding could carry a client's share past the clip"},
        {config->max_weight > 0, "--max-weight", "every update counts equally"},
        {*config->keep_best.metric != '\0', "--keep-best",
         "the choice of version would reveal metrics that have no noise"},
    };
    return check("--dp-noise", rows, FA_COUNT(rows), err);
}

static bool check_cluster(const fa_config *config, const char *rule, fa_error *err)
{
    const conflict rows[] = {
        {fa_rule_of(config)->buffers_updates, rule,
         "that rule needs every update in one place, and replicas exchange only sums"},
        {config->mode == FA_MODE_ASYNC, "--mode async",
         "replicas agree on one round at a time, and keep no older bases"},
        {config->cohort.on, "--cohort or --roster", "one daemon must hand out all of a cohort's places"},
        {config->hold, "--hold", "a round's release is stored by one daemon alone"},
        {config->privacy.noise > 0, "--dp-noise",
         "the budget is charged to one daemon's disk, so a new leader could spend it again"},
        {config->stop_after_stalled > 0, "--stop-after-stalled",
         "no replica can tell in time whether another has begun the next round"},
    };
    return check("--cluster", rows, FA_COUNT(rows), err);
}

static bool check_relay(const fa_config *config, const char *rule, fa_error *err)
{
    const char *parents = "the parent decides that for the whole tree, and a relay follows it";
    const conflict rows[] = {
        {config->model != NULL, "--model", "a relay takes its model from its parent"},
        {config->rounds > 0, "--rounds", parents},
        {config->settings.count > 0, "--set", parents},
        {config->freeze.count + config->local.count + config->statistics.count > 0,
         "--freeze, --local or --statistics", parents},
        {config->accumulate == FA_F32, "--accumulate f32", parents},
        {config->stop_after_stalled > 0, "--stop-after-stalled", parents},
        {config->hold, "--hold", "each round opens when the parent gives the relay its task"},
        {strcmp(config->optimizer.name, "none") != 0, "--optimizer",
         "the root takes that step, once for all"},
        {fa_rule_of(config)->buffers_updates, rule, "that rule needs every update in one place"},
        {strcmp(config->aggregator, "fedavg") != 0, rule, "a relay passes on plain weighted sums"},
        {config->mode == FA_MODE_ASYNC, "--mode async", "a sum is of updates that trained on one version"},
        {config->privacy.noise > 0, "--dp-noise", "a relay publishes nothing of its own to add noise to"},
        {config->durability == FA_DURABLE_ROUND, "--durability round",
         "after a crash it could not tell whose updates its parent had counted"},
        {config->cluster.endpoints != NULL, "--cluster", "a relay's sum is made on one machine"},
    };
    return check("--upstream", rows, FA_COUNT(rows), err);
}

static bool check_numbers(const fa_config *config, fa_error *err)
{
    if (config->cohort.on && !(config->cohort.over_selection >= 1 && config->cohort.over_selection <= 100)) {
        return fa_fail(err, FA_INVALID,
                       "--over-select must be from 1 to 100: 1.3 gives 30%% more places than a round needs");
    }
    if (config->max_weight > 0 && config->max_weight < FA_MIN_WEIGHT) {
        return fa_fail(err, FA_INVALID,
                       "--max-weight is below 2^-32, the least weight that an update can have");
    }
    if (fa_rule_of(config)->buffers_updates && config->clients_per_round > FA_MAX_BUFFERED) {
        return fa_fail(err, FA_INVALID,
                       "--aggregator %s keeps a whole round, so --clients-per-round can be at most %d",
                       config->aggregator, FA_MAX_BUFFERED);
    }
    return true;
}

bool fa_rules_check_options(const fa_config *config, fa_error *err)
{
    fa_name rule;
    snprintf(rule.text, sizeof rule.text, "--aggregator %s", config->aggregator);
    bool (*check_own)(const fa_config *, fa_error *) = fa_rule_of(config)->check_options;
    return (!fa_has_parent(&config->upstream) || check_relay(config, rule.text, err)) &&
           (config->privacy.noise == 0 || check_private(config, rule.text, err)) &&
           (!config->reproducible || check_reproducible(config, rule.text, err)) &&
           (config->mode == FA_MODE_SYNC || check_async(config, rule.text, err)) &&
           (!config->cluster.endpoints || check_cluster(config, rule.text, err)) &&
           fa_privacy_check_options(config, err) && check_numbers(config, err) &&
           fa_optimizer_check_options(&config->optimizer, err) && (!check_own || check_own(config, err));
}
