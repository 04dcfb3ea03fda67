#include "server/run/options/options.h"

#include "server/aggregate/rules/rule.h"

fa_dependency fa_dependency_of(const fa_run_options *options, const char *option)
{
    const fa_rule *rule = fa_rule_of(&options->aggregate);
    const fa_optimizer_options *optimizer = &options->aggregate.optimizer;
    bool is_async = options->aggregate.mode == FA_MODE_ASYNC;
    bool has_cohort = options->cohort.on || options->cohort.roster;
    const fa_dependency rows[] = {
        {"trim-fraction", fa_rule_uses_option(rule, "trim-fraction"), "--aggregator trimmed-mean"},
        {"byzantine", fa_rule_uses_option(rule, "byzantine"), "--aggregator krum, multi-krum or bulyan"},
        {"krum-keep", fa_rule_uses_option(rule, "krum-keep"), "--aggregator multi-krum"},
        {"population", fa_rule_uses_option(rule, "population"), "--aggregator scaffold"},
        {"server-lr", fa_optimizer_uses_option(optimizer, "server-lr")},
        {"beta1", fa_optimizer_uses_option(optimizer, "beta1")},
        {"beta2", fa_optimizer_uses_option(optimizer, "beta2")},
        {"tau", fa_optimizer_uses_option(optimizer, "tau")},
        {"bias-correction", fa_optimizer_uses_option(optimizer, "bias-correction")},
        {"max-staleness", is_async, "--mode async"},
        {"staleness-exponent", is_async, "--mode async"},
        {"seed", options->cohort.roster != NULL, "--roster"},
        {"over-select", has_cohort, "--cohort or --roster"},
        {"abandon-after", has_cohort || options->hold, "--cohort, --roster or --hold"},
        {"dp-epsilon", options->aggregate.privacy.noise > 0},
        {"dp-delta", options->aggregate.privacy.noise > 0, "--dp-noise"},
        {"min-improvement", options->stop_after_stalled > 0 || options->min_improvement == 0,
         "--stop-after-stalled"},
    };
    const fa_dependency *found = fa_registry_find(&(fa_registry)FA_REGISTRY("option", rows), option);
    return found ? *found : (fa_dependency){option, true};
}
