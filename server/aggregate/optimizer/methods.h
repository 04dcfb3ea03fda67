/* The table of server optimisers (Reddi et al., "Adaptive Federated Optimization"), and what each makes of
 * the options. optimizer.h carries out the steps. These functions keep no state, so any thread may call them.
 */
#pragma once

#include "core/registry.h"
#include "kernels/step/step.h"

#define FA_DEFAULT_BETA2 0.99
#define FA_DEFAULT_TAU 0.001

typedef struct {
    const char *name;
    double rate, beta1, beta2, tau; /* the first two are NaN where the optimiser has its own default */
    bool bias_correction;
    bool drops_remainders; /* versions are rounded elsewhere, so no rounding remainders are kept */
} fa_optimizer_options;

extern const fa_registry fa_optimizers;

/* Whether the optimiser takes a step, as all but `none` do. */
bool fa_optimizer_steps(const fa_optimizer_options *options);

/* Whether the optimiser has a use for the option with this name, such as "beta2". */
bool fa_optimizer_uses_option(const fa_optimizer_options *options, const char *option);

/* Returns the same options, with the optimiser's own defaults in place of `auto`. */
fa_optimizer_options fa_optimizer_resolve(const fa_optimizer_options *options);

/* Refuses an option that the optimiser has no use for, or cannot work with. */
bool fa_optimizer_check_options(const fa_optimizer_options *options, fa_error *err);

/* Returns the step that makes `version`. Its form is the same for every version. */
fa_step_rule fa_optimizer_rule(const fa_optimizer_options *options, uint64_t version);
