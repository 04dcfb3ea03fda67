#include "server/aggregate/optimizer/methods.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "core/checked.h"

static fa_step_rule momentum(const fa_optimizer_options *with)
{
    return (fa_step_rule){FA_STEP_PLAIN, with->rate, with->beta1, 1};
}

static fa_step_rule nesterov(const fa_optimizer_options *with)
{
    return (fa_step_rule){FA_STEP_NESTEROV, with->rate, with->beta1, 1};
}

static fa_step_rule adam(const fa_optimizer_options *with)
{
    return (fa_step_rule){FA_STEP_ADAPTIVE, with->rate,      with->beta1, 1 - with->beta1,
                          with->beta2,      1 - with->beta2, with->tau};
}

static fa_step_rule yogi(const fa_optimizer_options *with)
{
    fa_step_rule rule = adam(with);
    rule.form = FA_STEP_SIGNED;
    rule.decay2 = 1;
    return rule;
}

static fa_step_rule adagrad(const fa_optimizer_options *with)
{
    fa_step_rule rule = adam(with);
    rule.decay2 = rule.gain2 = 1;
    return rule;
}

typedef struct {
    const char *name;
    fa_step_rule (*rule)(const fa_optimizer_options *with);
    double rate, beta1;         /* its defaults */
    const char *own_options[6]; /* names of options, and then NULL */
} method_row;

static const method_row rows[] = {
    {"none"},
    {"momentum", momentum, 1, 0.9, {"server-lr", "beta1"}},
    {"nesterov", nesterov, 0.7, 0.9, {"server-lr", "beta1"}},
    {"adam", adam, 0.1, 0.9, {"server-lr", "beta1", "beta2", "tau", "bias-correction"}},
    {"yogi", yogi, 0.01, 0.9, {"server-lr", "beta1", "beta2", "tau"}},
    {"adagrad", adagrad, 0.1, 0, {"server-lr", "beta1", "tau"}},
};

const fa_registry fa_optimizers = FA_REGISTRY("optimizer", rows);

static const method_row *row_of(const fa_optimizer_options *options)
{
    return fa_registry_find(&fa_optimizers, options->name);
}

bool fa_optimizer_steps(const fa_optimizer_options *options)
{
    return row_of(options)->rule != NULL;
}

bool fa_optimizer_uses_option(const fa_optimizer_options *options, const char *option)
{
    const char *const *name = row_of(options)->own_options;
    while (*name && strcmp(*name, option) != 0) {
        name++;
    }
    return *name != NULL;
}

fa_optimizer_options fa_optimizer_resolve(const fa_optimizer_options *options)
{
    fa_optimizer_options resolved = *options;
    resolved.rate = isnan(options->rate) ? row_of(options)->rate : options->rate;
    resolved.beta1 = isnan(options->beta1) ? row_of(options)->beta1 : options->beta1;
    return resolved;
}

bool fa_optimizer_check_options(const fa_optimizer_options *options, fa_error *err)
{
    const struct {
        bool given;
        const char *name, *users;
    } uses[] = {
        {!isnan(options->rate), "server-lr", "momentum, nesterov, adam, yogi or adagrad"},
        {!isnan(options->beta1), "beta1", "momentum, nesterov, adam, yogi or adagrad"},
        {options->beta2 != FA_DEFAULT_BETA2, "beta2", "adam or yogi"},
        {options->tau != FA_DEFAULT_TAU, "tau", "adam, yogi or adagrad"},
        {options->bias_correction, "bias-correction", "adam"},
    };
    for (size_t i = 0; i < FA_COUNT(uses); i++) {
        if (uses[i].given && !fa_optimizer_uses_option(options, uses[i].name)) {
            return fa_fail(err, FA_INVALID, "--%s means nothing to --optimizer %s: it is for %s",
                           uses[i].name, options->name, uses[i].users);
        }
    }
    return options->tau > 0 ||
           fa_fail(err, FA_INVALID, "--tau must be above 0: a value that never moved would step by 0 / 0");
}

/* By squaring, since the last bit of pow() may differ from one machine to another. */
static double power(double base, uint64_t exponent)
{
    double result = 1;
    for (; exponent > 0; exponent /= 2) {
        result *= exponent % 2 ? base : 1;
        base *= base;
    }
    return result;
}

fa_step_rule fa_optimizer_rule(const fa_optimizer_options *options, uint64_t version)
{
    const method_row *chosen = row_of(options);
    fa_optimizer_options with = fa_optimizer_resolve(options);
    if (with.bias_correction) {
        uint64_t steps = version + 1; /* as Flower counts: one more than Kingma and Ba */
        double scale = sqrt(1 - power(with.beta2, steps)) / (1 - power(with.beta1, steps));
        with.rate = fmin(with.rate * scale, DBL_MAX);
    }
    return chosen->rule(&with);
}
