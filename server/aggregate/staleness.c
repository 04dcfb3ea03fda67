#include "server/aggregate/staleness.h"

#include <math.h>

#include "server/aggregate/fold/rebase.h"

uint64_t fa_staleness_limit(const fa_config *config)
{
    return config->mode == FA_MODE_ASYNC ? config->max_staleness : 0;
}

void fa_staleness_discount(const fa_config *config, fa_staged_update *update)
{
    if (update->meta.staleness > 0) {
        update->terms[FA_PARAMETER].scale *=
            pow(1 + (double)update->meta.staleness, -config->staleness_exponent);
    }
    if (config->clip_norm > 0) {
        update->terms[FA_STATISTIC].scale *= fa_clipped_statistic_share(&update->meta);
    }
}
