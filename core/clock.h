/* Clocks, and conversions of times. Every time and duration is a number of nanoseconds. Any thread may call
 * these functions. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define FA_MILLISECOND UINT64_C(1000000)
#define FA_SECOND UINT64_C(1000000000)

static inline uint64_t fa_clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * FA_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t fa_now(void)
{
    return fa_clock_read(CLOCK_MONOTONIC);
}

static inline double fa_seconds(uint64_t duration)
{
    return (double)duration / (double)FA_SECOND;
}

static inline struct timeval fa_timeval(uint64_t duration)
{
    return (struct timeval){(time_t)(duration / FA_SECOND), (suseconds_t)(duration % FA_SECOND / 1000)};
}

static inline struct timespec fa_timespec(uint64_t duration)
{
    return (struct timespec){(time_t)(duration / FA_SECOND), (long)(duration % FA_SECOND)};
}
