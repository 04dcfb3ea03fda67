/* Arithmetic on sizes, and a few general macros. The checked functions return false on overflow. Any thread
 * may use them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FA_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* The struct of `type` whose `member` is at `pointer`. */
#define FA_OWNER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define FA_KIB (UINT64_C(1) << 10)
#define FA_MIB (UINT64_C(1) << 20)
#define FA_GIB (UINT64_C(1) << 30)

static inline bool fa_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool fa_multiply(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

static inline uint64_t fa_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t fa_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t fa_divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t fa_round_up(uint64_t value, uint64_t unit)
{
    return fa_divide_up(value, unit) * unit;
}
