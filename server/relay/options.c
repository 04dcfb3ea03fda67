#include "server/relay/options.h"

#include <string.h>

#include "rpc/address.h"
#include "server/aggregate/rules/rule.h"
#include "server/run/options/options.h"

const fa_text_list fa_relay_inherited = {
    .items = {"freeze", "local", "statistics", "accumulate", "reproducible", "download-compression"},
    .count = 6};

bool fa_relay_check_options(const fa_upstream_options *upstream, fa_error *err)
{
    if (upstream->key && !upstream->credentials) {
        return fa_fail(err, FA_INVALID, "--upstream-key needs --upstream-credentials");
    }
    if (!fa_has_parent(upstream)) {
        return !(upstream->name || upstream->ca) ||
               fa_fail(err, FA_INVALID, "--upstream-name and --upstream-ca need --upstream");
    }
    if (upstream->address && !fa_address_check(upstream->address, err)) {
        return fa_fail_within(err, "--upstream");
    }
    return upstream->credentials || upstream->name ||
           fa_fail(err, FA_INVALID,
                   "--upstream needs --upstream-credentials or --upstream-name: a relay is a client of its "
                   "parent, and a client is its name");
}

bool fa_relay_check_conflicts(const fa_run_options *config, fa_error *err)
{
    fa_name rule = fa_name_of("--aggregator %s", config->aggregate.aggregator);
    const char *parents = "the parent decides that for the whole tree, and a relay follows it";
    const fa_rule *own = fa_rule_of(&config->aggregate);
    const fa_conflict rows[] = {
        {config->model != NULL, "--model", "a relay takes its model from its parent"},
        {config->rounds > 0, "--rounds", parents},
        {config->settings.count > 0, "--set", parents},
        {config->aggregate.freeze.count + config->aggregate.local.count + config->aggregate.statistics.count >
             0,
         "--freeze, --local or --statistics", parents},
        {config->aggregate.accumulate == FA_F32, "--accumulate f32", parents},
        {config->aggregate.download_compression != FA_DOWNLOADS_WHOLE, "--download-compression", parents},
        {config->stop_after_stalled > 0, "--stop-after-stalled", parents},
        {config->hold, "--hold", "each round opens when the parent gives the relay its task"},
        {strcmp(config->aggregate.optimizer.name, "none") != 0, "--optimizer",
         "the root takes that step, once for all"},
        {own->buffers_updates && !own->is_masked, rule.text, "that rule needs every update in one place"},
        {!own->takes_sums && !own->is_masked, rule.text, "a relay passes on plain weighted sums"},
        {config->aggregate.mode == FA_MODE_ASYNC, "--mode async",
         "a sum is of updates that trained on one version"},
        {config->aggregate.privacy.noise > 0, "--dp-noise",
         "a relay publishes nothing of its own to add noise to"},
        {config->durability == FA_DURABLE_ROUND, "--durability round",
         "after a crash it could not tell whose updates its parent had counted"},
    };
    return fa_conflicts_check("--upstream", rows, FA_COUNT(rows), err);
}
