/* The options that say how a round's updates become a version. They borrow their texts. The run owns them,
 * and only its fold worker changes them, when an admin changes the size of a round. */
#pragma once

#include "fedagg/kernel.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/privacy/options.h"
#include "server/base/options/values.h"

typedef enum {
    FA_MODE_SYNC,
    FA_MODE_ASYNC, /* an update may have trained on an older version */
} fa_mode;

/* How the norms of updates are measured for the dashboard. */
typedef enum {
    FA_NORMS_OFF,
    FA_NORMS_SAMPLED,
    FA_NORMS_EXACT,
} fa_norms;

typedef enum {
    FA_DOWNLOADS_WHOLE,
    FA_DOWNLOADS_INT8, /* each version is the one before it, plus a delta of about a byte for each value */
} fa_download_compression;

typedef struct {
    bool on;
    double range;
    uint64_t timeout; /* of each phase, in nanoseconds */
} fa_secure_options;

typedef struct {
    const char *aggregator;
    uint64_t clients_per_round, min_clients;
    double clip_norm, max_weight; /* 0: no limit */
    fa_text_list freeze, local, statistics;
    fa_dtype accumulate;
    bool reproducible;
    fa_download_compression download_compression;
    fa_optimizer_options optimizer;
    fa_privacy_options privacy;
    fa_secure_options secure;

    fa_mode mode;
    uint64_t max_staleness;
    double staleness_exponent;

    /* Each of these is for certain rules only. */
    double trim_fraction;
    uint64_t byzantine;
    uint64_t krum_keep, population; /* 0: implied */
    uint64_t known_clients;         /* the population that is implied, which the run works out */

    uint64_t threads;
    fa_backend kernel_backend;
    fa_norms norms;
} fa_aggregate_options;

/* Returns how many versions behind an update may be, which is none unless the mode is async. */
static inline uint64_t fa_staleness_limit(const fa_aggregate_options *options)
{
    return options->mode == FA_MODE_ASYNC ? options->max_staleness : 0;
}

/* Returns the number of clients that a control variate is the mean of. */
static inline uint64_t fa_population_of(const fa_aggregate_options *options)
{
    return options->population > 0 ? options->population : options->known_clients;
}
