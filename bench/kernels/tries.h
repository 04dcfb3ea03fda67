/* The times of one piece of work, done several times. */
#pragma once

#include <math.h>

#include "core/checked.h"
#include "core/clock.h"
#include "settings.h"

typedef struct {
    uint64_t bytes; /* that each try consumed */
    size_t count;
    double seconds[MAX_REPEATS];
} tries;

/* The clock of this benchmark. Unlike the wall's, it stops while other programs have the core. */
static inline uint64_t thread_time(void)
{
    return fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static inline double seconds_since(uint64_t start)
{
    return fa_seconds(fa_max(thread_time() - start, 1));
}

static inline double tries_best(const tries *self)
{
    double best = INFINITY;
    for (size_t i = 0; i < self->count; i++) {
        best = fmin(best, self->seconds[i]);
    }
    return best;
}
