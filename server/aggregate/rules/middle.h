/* The mean of the middle values of each coordinate, which every robust rule uses for some tensors. A rule
 * calls it from its `finish`. */
#pragma once

#include "server/aggregate/rules/tiles.h"

typedef struct {
    fa_tiles_kind kind; /* FA_TILES_VALUES or FA_TILES_COUNTERS */
    size_t count; /* it takes this many of the buffered updates, from the first, and ignores their weights */
    size_t dropped; /* from each end; under half of `count` */
    bool nearest;   /* floats drop as many in all, but those that are furthest from the median */
} fa_middle;

static inline fa_middle fa_median_of(fa_tiles_kind kind, size_t count)
{
    return (fa_middle){.kind = kind, .count = count, .dropped = (count - 1) / 2};
}

/* Replaces those tensors' sums and totals in the aggregate. */
bool fa_middle_take(const fa_rule_context *rule, fa_middle middle, fa_error *err);
