/* The running totals of a round's claims. A zeroed tally is empty, and adding to one cannot fail. */
#pragma once

#include "server/round/claim.h"

enum {
    FA_TALLY_METRICS = 2 * FA_MAX_METRICS
}; /* names beyond these are not averaged */

typedef struct {
    char name[FA_MAX_METRIC_NAME + 1];
    double sum, weight;
} fa_tally_metric;

typedef struct {
    uint64_t accepted, abstained, payload_bytes;
    uint64_t relays, relayed; /* the partial sums among them, and the clients behind those */
    double weight;
    size_t metric_count;
    fa_tally_metric metrics[FA_TALLY_METRICS];
} fa_tally;

void fa_tally_add(fa_tally *tally, const fa_claim *claim);

/* With each partial sum counted as the clients behind it. */
static inline uint64_t fa_tally_clients(const fa_tally *tally)
{
    return tally->accepted - tally->relays + tally->relayed;
}
