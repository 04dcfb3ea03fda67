#include "server/model/update_meta.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/text.h"
#include "kernels/totals.h"

static bool is_name(const char *name, size_t longest)
{
    return *name && strnlen(name, longest + 1) <= longest && fa_text_is_plain(name);
}

bool fa_check_client_name(const char *name, fa_error *err)
{
    return is_name(name, FA_MAX_CLIENT_NAME) ||
           fa_fail(err, FA_BAD_NAME,
                   "expected a client name of 1 to %d bytes with no control characters, got '%.200s'",
                   FA_MAX_CLIENT_NAME, name);
}

static bool check_weight(const fa_update_meta *meta, fa_error *err)
{
    double weight = meta->weight;
    return weight == 0 ||
           (weight >= FA_MIN_WEIGHT && weight <= FA_MAX_WEIGHT * fmax((double)meta->relayed, 1)) ||
           fa_fail(err, FA_BAD_WEIGHT, "expected a weight from 2^-32 to 2^53%s, or 0 to abstain, got %g",
                   meta->relayed > 0 ? " for each client" : "", weight);
}

static bool check_relayed(const fa_update_meta *meta, fa_error *err)
{
    if (meta->relayed > FA_MAX_ROUND_CLIENTS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "expected a partial sum of at most 2^24 clients, got %" PRIu64,
                       meta->relayed);
    }
    for (size_t i = 0; i < meta->metric_count; i++) {
        const fa_metric *metric = &meta->metrics[i];
        if (metric->weight != 0 && !(metric->weight >= FA_MIN_WEIGHT && metric->weight <= meta->weight)) {
            return fa_fail(err, FA_BAD_METRIC,
                           "metric '%s': expected a weight from 2^-32 to the update's, got %g", metric->name,
                           metric->weight);
        }
    }
    return true;
}

static bool check_metrics(const fa_metric *metrics, size_t count, fa_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const char *name = metrics[i].name;
        if (!is_name(name, FA_MAX_METRIC_NAME)) {
            return fa_fail(err, FA_BAD_METRIC,
                           "expected a metric name of 1 to %d bytes with no control characters, got '%.200s'",
                           FA_MAX_METRIC_NAME, name);
        }
        if (!(fabs(metrics[i].value) <= FA_MAX_METRIC)) {
            return fa_fail(err, FA_BAD_METRIC, "metric '%s': expected a finite value of at most %g, got %g",
                           name, FA_MAX_METRIC, metrics[i].value);
        }
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (strcmp(metrics[earlier].name, name) == 0) {
                return fa_fail(err, FA_BAD_METRIC, "metric '%s' is given twice", name);
            }
        }
    }
    return true;
}

bool fa_check_update_meta(const fa_update_meta *meta, fa_error *err)
{
    return fa_check_client_name(meta->client, err) && check_weight(meta, err) &&
           check_metrics(meta->metrics, meta->metric_count, err) && check_relayed(meta, err);
}
