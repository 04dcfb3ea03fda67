#pragma once

#include <stdint.h>

#include "core/clock.h"
#include "fedagg/error.h"

/* The clock of this benchmark. Unlike the wall's, it stops while other programs have the core. */
static inline uint64_t thread_time(void)
{
    return fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

/* The most bytes a second that one core reads from a buffer of this size, doing nothing else: the best of
 * `repeats` tries of each of several ways. */
bool measure_memory_rate(uint64_t bytes, uint64_t repeats, double *rate, fa_error *err);
