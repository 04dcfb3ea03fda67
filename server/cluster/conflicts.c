#include "server/cluster/conflicts.h"

#include "server/aggregate/rules/rule.h"
#include "server/run/options/conflicts.h"

bool fa_cluster_check_conflicts(const fa_run_options *config, fa_error *err)
{
    fa_name rule;
    snprintf(rule.text, sizeof rule.text, "--aggregator %s", config->aggregate.aggregator);
    const fa_conflict rows[] = {
        {fa_rule_of(&config->aggregate)->buffers_updates, rule.text,
         "that rule needs every update in one place, and replicas exchange only sums"},
        {config->aggregate.mode == FA_MODE_ASYNC, "--mode async",
         "replicas agree on one round at a time, and keep no older bases"},
        {config->cohort.on || config->cohort.roster, "--cohort or --roster",
         "one daemon must hand out all of a cohort's places"},
        {config->hold, "--hold", "a round's release is stored by one daemon alone"},
        {config->aggregate.privacy.noise > 0, "--dp-noise",
         "the budget is charged to one daemon's disk, so a new leader could spend it again"},
        {config->stop_after_stalled > 0, "--stop-after-stalled",
         "no replica can tell in time whether another has begun the next round"},
    };
    return fa_conflicts_check("--cluster", rows, FA_COUNT(rows), err);
}
