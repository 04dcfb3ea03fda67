#include "server/aggregate/staleness.h"

#include <math.h>

#include "server/aggregate/fold/rebase.h"

uint64_t fa_staleness_limit(const fa_aggregate_options *options)
{
    return options->mode == FA_MODE_ASYNC ? options->max_staleness : 0;
}

void fa_staleness_discount(const fa_aggregate_options *options, fa_staged_update *update)
{
    if (update->meta.staleness > 0) {
        update->terms[FA_PARAMETER].scale *=
            pow(1 + (double)update->meta.staleness, -options->staleness_exponent);
    }
    if (options->clip_norm > 0) {
        update->terms[FA_STATISTIC].scale *= fa_clipped_statistic_share(&update->meta);
    }
}
