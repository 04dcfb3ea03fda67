/* A small model, and aggregates of it: two that share a round's updates, and one that has them all. */
#pragma once

#include "server/aggregate/fold/aggregate.h"

enum {
    CLIENTS = 6,
    TENSORS = 4,
    LONG = 3 * 65536 + 70001, /* three waves of a collapse, the last of two tasks */
};

typedef struct {
    fa_factory *factory;
    fa_model *model;
    fa_schema *schema;
    fa_aggregate whole, left, right;
} site;

/* With these, plain sums are exact too. */
extern const double whole_weights[CLIENTS];

site open_site(fa_dtype accumulate, bool binned, size_t tensor_count);
void close_site(site *self);

int value_of(size_t client, size_t element);
void fold(fa_aggregate *aggregate, size_t client, double weight);
/* Starts all three afresh. The first `split` clients go to the left. */
void fold_apart(site *self, const double *weights, size_t split);

void assert_same_state(const fa_aggregate *a, const fa_aggregate *b, size_t first_section);
