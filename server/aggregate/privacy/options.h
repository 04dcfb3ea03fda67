/* What a private run asks of its options. Those that it cannot be combined with are in
 * run/options/conflicts.c. Any thread may call these. */
#pragma once

#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    double noise; /* 0: the run is not private */
    double epsilon, delta;
} fa_privacy_options;

static inline bool fa_is_private(const fa_privacy_options *options)
{
    return options->noise > 0;
}

bool fa_privacy_check_options(const fa_privacy_options *options, double clip_norm, fa_error *err);
/* Fails if the run is private, and a round with that many updates is larger than its size. */
bool fa_privacy_check_size(const fa_privacy_options *options, uint64_t clients_per_round, uint64_t updates,
                           fa_error *err);
