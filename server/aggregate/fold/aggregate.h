/* The state of one round's aggregation: each tensor's weighted sum, and the totals that go with it. It
 * borrows the schema. One thread at a time may change it, or a team whose members work on different ranges.
 */
#pragma once

#include "server/model/schema.h"

/* Checkpoints hold this as it is in memory, so it has no padding, and changing it changes the stored format.
 */
typedef struct {
    fa_totals totals;
    uint64_t has_sum; /* until the first fold overwrites it, the sum's memory is left as it was */
} fa_tensor_sum;

_Static_assert(sizeof(fa_tensor_sum) == 64, "the stored format of a checkpoint");

/* Under --reproducible, these take the place of the totals' two weights when the round closes. */
typedef struct {
    fa_binned weight, delta_weight;
} fa_binned_weights;

_Static_assert(sizeof(fa_binned_weights) == 48, "the stored format of a checkpoint");

typedef struct {
    const fa_schema *schema;
    fa_tensor_sum *tensors;
    char *sums;
    fa_binned_weights *weights; /* by tensor; NULL unless the schema is binned */
    bool collapsed;
} fa_aggregate;

bool fa_aggregate_init(fa_aggregate *aggregate, const fa_schema *schema, fa_error *err);
void fa_aggregate_close(fa_aggregate *aggregate); /* accepts a zeroed one */
void fa_aggregate_reset(fa_aggregate *aggregate);

/* Counts one update in a tensor's totals. */
void fa_aggregate_count(fa_aggregate *aggregate, size_t tensor, const fa_totals *one);
/* Counts all the updates of a partial sum. */
void fa_aggregate_count_many(fa_aggregate *aggregate, size_t tensor, const fa_sum_keys *many);

/* Has the summed deltas of a tensor divided by `weight` in place of their own weight. The sum need not
 * change, since the mean is x + (S + (Wd - W) x) / W. */
static inline void fa_totals_divide_by(fa_totals *totals, double weight)
{
    totals->delta_weight = weight + (totals->delta_weight - totals->weight);
    totals->weight = weight;
}

/* Where that element of that tensor is folded, in its entry's fold_dtype. */
void *fa_aggregate_open_sum(const fa_aggregate *aggregate, const fa_entry *entry, uint64_t element);
/* Where its sum is once the round has closed, in the entry's sum_dtype. */
void *fa_aggregate_sum(const fa_aggregate *aggregate, const fa_entry *entry, uint64_t element);

/* The whole state of an open round as runs of bytes, to be saved or filled in order: the totals, which say
 * how long the others are, each tensor's sums, and any binned weights. */
typedef struct {
    char *data;
    uint64_t size;
} fa_section;

size_t fa_aggregate_section_count(const fa_aggregate *aggregate);
fa_section fa_aggregate_section(const fa_aggregate *aggregate, size_t index);
