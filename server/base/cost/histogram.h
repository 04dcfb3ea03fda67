/* Histograms with fixed buckets, and their lines in Prometheus's text format. A histogram has no lock, so its
 * owner must guard it. */
#pragma once

#include <stdint.h>
#include <stdio.h>

enum {
    FA_MAX_BUCKETS = 24
};

typedef struct {
    uint64_t bounds[FA_MAX_BUCKETS]; /* inclusive, and ending in UINT64_MAX */
    double unit;                     /* how many of what is observed make one of what is shown */
} fa_scale;

extern const fa_scale fa_nanosecond_scale, fa_byte_scale;

typedef struct {
    uint64_t count;
    double sum; /* 100,000 waiting clients would overflow 64 bits of nanoseconds in two days */
    uint64_t buckets[FA_MAX_BUCKETS];
} fa_histogram;

static inline void fa_histogram_add(fa_histogram *histogram, const fa_scale *scale, uint64_t value)
{
    size_t bucket = 0;
    while (value > scale->bounds[bucket]) {
        bucket++;
    }
    histogram->buckets[bucket]++;
    histogram->count++;
    histogram->sum += (double)value;
}

/* `labels` is what goes between the braces, and is not empty. */
void fa_histogram_write(const fa_histogram *histogram, const fa_scale *scale, const char *name,
                        const char *labels, FILE *out);
