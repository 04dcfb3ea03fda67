/* Checks that a tensor of a relay's partial sum is something that its number of clients could have sent
 * between them. That keeps every bound on which the accumulators rely. Any thread may call these. */
#pragma once

#include "server/ingest/update.h"

/* A tensor of a partial sum, once its keys have come. */
typedef struct {
    const fa_part *part;
    const fa_sum_keys *keys;
} fa_sent_sum;

bool fa_sum_check_keys(fa_sent_sum sum, const fa_staged_update *update, fa_error *err);

/* For keys that have passed. `values` are `count` of its sums from number `first`, at any alignment. For
 * floats, `peak` gets their largest magnitude. */
bool fa_sum_check_values(fa_sent_sum sum, const void *values, uint64_t first, size_t count, double *peak,
                         fa_error *err);

/* The mean of floats that sum number `i` of `values` gives, where the round's model has `base`. */
double fa_sum_mean(fa_sent_sum sum, const void *values, size_t i, double base);
/* The largest magnitude that rounding could have given to a mean that is within the model's type. */
double fa_sum_largest_mean(fa_sent_sum sum);
