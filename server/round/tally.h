/* The running totals of a round's updates, or of an evaluation's reports, and each metric's combined value.
 *
 * A zeroed tally is empty and has no guards. Under a guard a metric cannot be summed as it comes, so the
 * tally also keeps each client's own value, in memory that it owns. It has no lock: its owner's covers it. */
#pragma once

#include "server/model/update_meta.h"

enum {
    FA_TALLY_METRICS = 2 * FA_MAX_METRICS, /* names beyond these are not combined */
    FA_TALLY_SAMPLES = 1024,               /* of each metric: the values that are kept */
    FA_FEWEST_OUTVOTING = 3,               /* clients; among fewer, nothing shows which one is wrong */
};

typedef enum {
    FA_METRIC_MEAN,       /* by weight */
    FA_METRIC_WINSORIZED, /* the same, with each outlier moved to the nearest other value */
    FA_METRIC_MEDIAN,     /* with no weights */
} fa_metric_rule;

/* What the run's guards mean for the weights and metrics that clients send. */
typedef struct {
    fa_metric_rule rule;
    double max_weight; /* 0: no limit */
    bool ignores_weights;
} fa_guards;

/* One client's value of one metric. Evaluations store it as it is in memory. */
typedef struct {
    uint64_t client; /* a hash of its name */
    double weight, value;
} fa_client_value;

typedef struct {
    char name[FA_MAX_METRIC_NAME + 1];
    uint64_t senders;
    double sum, weight; /* of all the values */
    /* The range of the samples that are not outliers, and the sum of later values, each clamped to it. */
    double lowest, highest, later_sum;
} fa_tally_metric;

typedef struct {
    fa_guards guards;
    uint64_t accepted, abstained, payload_bytes;
    uint64_t relays, relayed;                  /* the partial sums among them, and the clients behind those */
    double weight;                             /* after --max-weight */
    char first_client[FA_MAX_CLIENT_NAME + 1]; /* that had any weight */
    size_t metric_count;
    fa_tally_metric metrics[FA_TALLY_METRICS];
    struct fa_tally_sample *samples;
    size_t sample_count, sample_capacity;
} fa_tally;

/* Empties it. It keeps its guards, and the room that has been reserved. */
void fa_tally_reset(fa_tally *tally);
/* The same, but it frees that room. */
void fa_tally_clear(fa_tally *tally);

/* Makes room for the samples of that many more updates. A tally with guards needs it before fa_tally_add, and
 * one without keeps samples only if it has been given room. */
bool fa_tally_reserve(fa_tally *tally, size_t updates, fa_error *err);
void fa_tally_add(fa_tally *tally, const fa_update_meta *meta);

/* The combined value of the metric at that index. */
double fa_tally_value(const fa_tally *tally, size_t metric);
/* Copies that metric's samples to `samples`, which has room for FA_TALLY_SAMPLES, and returns how many. */
size_t fa_tally_samples(const fa_tally *tally, size_t metric, fa_client_value *samples);
/* Combines from 1 to FA_TALLY_SAMPLES values as a tally would. It sorts them. */
double fa_samples_combine(fa_metric_rule rule, fa_client_value *samples, size_t count);

/* The only client that had any weight, or "" if there were none or several. */
const char *fa_tally_sole_client(const fa_tally *tally);
/* Fills `names`, which has room for FA_TALLY_METRICS, with the metrics that only one of several clients sent.
 * Returns how many. */
size_t fa_tally_sole_metrics(const fa_tally *tally, const char **names);

/* With each partial sum counted as the clients behind it. */
static inline uint64_t fa_tally_clients(const fa_tally *tally)
{
    return tally->accepted - tally->relays + tally->relayed;
}
