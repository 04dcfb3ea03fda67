/* An update's metadata: who sent it, for which round, and with what weight and metrics. This is all that the
 * round needs to know of an update. The struct borrows its names and metrics. Any thread may call the checks.
 */
#pragma once

#include "core/digest.h"
#include "core/names.h"

enum {
    FA_MAX_METRIC_NAME = 128, /* bytes */
    FA_MAX_METRICS = 64,      /* in one update */
    FA_MAX_STALENESS = 1000,
};

#define FA_MAX_METRIC 1e100 /* so that a weighted sum of them is finite */

typedef struct {
    const char *name;
    double value;
    double weight; /* in a partial sum, of the clients that sent it; 0 means the update's weight */
} fa_metric;

typedef struct {
    const char *client;
    uint64_t round;     /* it trained on the version before this; 0 until the open round has been fixed */
    uint64_t staleness; /* once it has a place: it counts in round `round + staleness` */
    bool has_base;
    uint64_t base_version;
    double weight;
    const fa_metric *metrics;
    size_t metric_count;
    uint64_t payload_bytes;
    uint64_t relayed;             /* the clients behind a partial sum; 0 for any other update */
    uint64_t attempt, check_word; /* of a masked update; `attempt` is 0 for any other */

    /* Two updates are the same if both of these are. */
    uint64_t header_hash;
    fa_digest digest;
} fa_update_meta;

bool fa_check_client_name(const char *name, fa_error *err);
/* Checks its name, weight, metrics and clients. */
bool fa_check_update_meta(const fa_update_meta *meta, fa_error *err);
