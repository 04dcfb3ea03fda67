#include "server/base/cost/histogram.h"

#include <inttypes.h>

#include "core/checked.h"
#include "core/clock.h"

#define DECADE(from) (from), (from)*5 / 2, (from)*5

/* From a small update's phases, in microseconds, to a wait for a slow round. */
const fa_scale fa_nanosecond_scale = {
    .bounds = {DECADE(FA_MILLISECOND / 100), DECADE(FA_MILLISECOND / 10), DECADE(FA_MILLISECOND),
               DECADE(10 * FA_MILLISECOND), DECADE(100 * FA_MILLISECOND), DECADE(FA_SECOND), 10 * FA_SECOND,
               30 * FA_SECOND, 120 * FA_SECOND, 600 * FA_SECOND, 3600 * FA_SECOND, UINT64_MAX},
    .unit = FA_SECOND,
};

const fa_scale fa_byte_scale = {
    .bounds = {256, FA_KIB, 4 * FA_KIB, 16 * FA_KIB, 64 * FA_KIB, 256 * FA_KIB, FA_MIB, 4 * FA_MIB,
               16 * FA_MIB, 64 * FA_MIB, 256 * FA_MIB, FA_GIB, 4 * FA_GIB, 16 * FA_GIB, UINT64_MAX},
    .unit = 1,
};

void fa_histogram_write(const fa_histogram *histogram, const fa_scale *scale, const char *name,
                        const char *labels, FILE *out)
{
    uint64_t below = 0;
    for (size_t i = 0; scale->bounds[i] != UINT64_MAX; i++) {
        below += histogram->buckets[i];
        fprintf(out, "%s_bucket{%s,le=\"%.15g\"} %" PRIu64 "\n", name, labels,
                (double)scale->bounds[i] / scale->unit, below);
    }
    fprintf(out, "%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels, histogram->count);
    fprintf(out, "%s_sum{%s} %.15g\n", name, labels, histogram->sum / scale->unit);
    fprintf(out, "%s_count{%s} %" PRIu64 "\n", name, labels, histogram->count);
}
