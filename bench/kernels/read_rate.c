/* The yardstick. It is meant to be hard to beat: it reads whole cache lines with the widest instructions that
 * the CPU has, in as many streams as prove fastest, with or without prefetching. */
#include "read_rate.h"

#include <math.h>
#include <string.h>

#include "core/pages.h"

#if defined(__x86_64__)
#define WIDEST __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST
#endif

enum {
    LINE_WORDS = 8,
    STEP_WORDS = 4 * LINE_WORDS,
    WORDS_AHEAD = 16 * LINE_WORDS,
    MAX_STREAMS = 16,
};

WIDEST static uint64_t read_streams(const uint64_t *words, size_t count, size_t streams, bool prefetch)
{
    size_t length = count / streams;
    uint64_t seen[STEP_WORDS] = {0};
    for (size_t at = 0; at < length; at += STEP_WORDS) {
        for (const uint64_t *step = words + at; step < words + count; step += length) {
#if defined(__OPTIMIZE__) /* at -O0, GCC warns that it cannot annotate a loop with two conditions */
#pragma GCC unroll 4
#endif
            for (size_t i = 0; prefetch && i < STEP_WORDS; i += LINE_WORDS) {
                __builtin_prefetch(step + WORDS_AHEAD + i, 0, 2);
            }
#pragma GCC unroll 32
            for (size_t i = 0; i < STEP_WORDS; i++) {
                seen[i] |= step[i];
            }
        }
    }
    uint64_t all = 0;
    for (size_t i = 0; i < STEP_WORDS; i++) {
        all |= seen[i];
    }
    return all;
}

static double fastest_way(const uint64_t *words, size_t count)
{
    double best = INFINITY;
    for (int prefetch = 0; prefetch < 2; prefetch++) {
        for (size_t streams = 1; streams <= MAX_STREAMS; streams *= 2) {
            uint64_t start = thread_time();
            volatile uint64_t seen = read_streams(words, count, streams, prefetch);
            (void)seen;
            best = fmin(best, seconds_since(start));
        }
    }
    return best;
}

bool measure_reading(uint64_t bytes, uint64_t repeats, tries *reading, fa_error *err)
{
    /* An odd number of steps in each stream keeps the streams out of each other's cache sets. */
    size_t count = (bytes / sizeof(uint64_t) / MAX_STREAMS / STEP_WORDS | 1) * MAX_STREAMS * STEP_WORDS;
    size_t size = count * sizeof(uint64_t);
    uint64_t *words = fa_pages_map(size, err);
    if (!words) {
        return false;
    }
    memset(words, 1, size); /* untouched pages would all be the same page */
    *reading = (tries){.bytes = size};
    while (reading->count < repeats) {
        reading->seconds[reading->count++] = fastest_way(words, count);
    }
    fa_pages_unmap(words, size);
    return true;
}
