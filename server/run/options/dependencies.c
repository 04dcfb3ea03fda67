#include "server/run/options/options.h"

#include "server/aggregate/rules/rule.h"

fa_dependency fa_dependency_of(const fa_run_options *options, const char *option)
{
    const fa_rule *rule = fa_rule_of(&options->aggregate);
    const fa_optimizer_options *optimizer = &options->aggregate.optimizer;
    bool is_async = options->aggregate.mode == FA_MODE_ASYNC;
    bool has_cohort = options->cohort.on || options->cohort.roster;
    const fa_dependency rows[] = {
        {"trim-fraction", fa_rule_uses_option(rule, "trim-fraction"), .needs = "--aggregator trimmed-mean"},
        {"byzantine", fa_rule_uses_option(rule, "byzantine"),
         .needs = "--aggregator krum, multi-krum or bulyan"},
        {"krum-keep", fa_rule_uses_option(rule, "krum-keep"), .needs = "--aggregator multi-krum"},
        {"population", fa_rule_uses_option(rule, "population"), .needs = "--aggregator scaffold"},
        {"server-lr", fa_optimizer_uses_option(optimizer, "server-lr")},
        {"beta1", fa_optimizer_uses_option(optimizer, "beta1")},
        {"beta2", fa_optimizer_uses_option(optimizer, "beta2")},
        {"tau", fa_optimizer_uses_option(optimizer, "tau")},
        {"bias-correction", fa_optimizer_uses_option(optimizer, "bias-correction")},
        {"max-staleness", is_async, .needs = "--mode async"},
        {"staleness-exponent", is_async, .needs = "--mode async"},
        {"seed", options->cohort.roster != NULL, .needs = "--roster", .needs_adjustable = true},
        {"over-select", has_cohort, .needs = "--cohort or --roster", .needs_adjustable = true},
        {"abandon-after", has_cohort || options->hold, .needs = "--cohort, --roster or --hold",
         .needs_adjustable = true},
        {"dp-epsilon", options->aggregate.privacy.noise > 0},
        {"dp-delta", options->aggregate.privacy.noise > 0, .needs = "--dp-noise"},
        {"secure-range", options->aggregate.secure.on, .needs = "--secure-aggregation"},
        {"secure-timeout", options->aggregate.secure.on, .needs = "--secure-aggregation"},
        {"min-improvement", options->stop_after_stalled > 0 || options->min_improvement == 0,
         .needs = "--stop-after-stalled"},
    };
    const fa_dependency *found = fa_registry_find(&(fa_registry)FA_REGISTRY("option", rows), option);
    return found ? *found : (fa_dependency){option, true};
}

bool fa_dependency_check(fa_dependency row, fa_error *err)
{
    return row.has_effect || !row.needs ||
           fa_fail(err, FA_INVALID, "--%s has no effect without %s; add that, or leave it out", row.option,
                   row.needs);
}

bool fa_run_options_check_population(const fa_run_options *options, fa_error *err)
{
    return !fa_rule_of(&options->aggregate)->has_controls || !options->cohort.on || options->cohort.roster ||
           options->aggregate.population > 0 ||
           fa_fail(err, FA_INVALID,
                   "--aggregator scaffold with --cohort needs --population or --roster: the control variate "
                   "is a mean over all clients, so the daemon must know how many there are");
}
