#include "server/round/tally.h"

#include <stdio.h>
#include <string.h>

static fa_tally_metric *metric_named(fa_tally *tally, const char *name)
{
    for (size_t i = 0; i < tally->metric_count; i++) {
        if (strcmp(tally->metrics[i].name, name) == 0) {
            return &tally->metrics[i];
        }
    }
    if (tally->metric_count == FA_TALLY_METRICS) {
        return NULL;
    }
    fa_tally_metric *metric = &tally->metrics[tally->metric_count++];
    snprintf(metric->name, sizeof metric->name, "%s", name);
    return metric;
}

void fa_tally_add(fa_tally *tally, const fa_claim *claim)
{
    tally->accepted++;
    tally->payload_bytes += claim->payload_bytes;
    tally->relays += claim->relayed > 0;
    tally->relayed += claim->relayed;
    if (claim->weight == 0) {
        tally->abstained++;
        return;
    }
    tally->weight += claim->weight;
    for (size_t i = 0; i < claim->metric_count; i++) {
        fa_tally_metric *metric = metric_named(tally, claim->metrics[i].name);
        if (metric) {
            double weight = claim->metrics[i].weight > 0 ? claim->metrics[i].weight : claim->weight;
            metric->sum += weight * claim->metrics[i].value;
            metric->weight += weight;
        }
    }
}
