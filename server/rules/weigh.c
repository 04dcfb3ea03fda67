#include "server/rules/weigh.h"

#include <math.h>

static double counted_weight(const fa_config *config, double claimed)
{
    if (config->privacy.noise > 0) {
        return 1;
    }
    return config->max_weight > 0 ? fmin(claimed, config->max_weight) : claimed;
}

static void weigh(const fa_combiner *combiner, fa_update *update)
{
    for (size_t purpose = 0; purpose < FA_PURPOSES; purpose++) {
        update->terms[purpose].weight = counted_weight(combiner->config, update->claim.weight);
    }
    if (combiner->rule->weigh) {
        combiner->rule->weigh(combiner->config, update);
    }
}

bool fa_weigh(const fa_combiner *combiner, fa_update *const *batch, size_t count, fa_error *err)
{
    (void)err;
    for (size_t k = 0; k < count; k++) {
        if (batch[k]->claim.weight > 0) {
            weigh(combiner, batch[k]);
        }
    }
    return true;
}
