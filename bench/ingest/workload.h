/* The updates. Each is a different window on one array of random values, so that they all differ, and
 * together take no more memory than one. */
#pragma once

#include "fedagg/model.h"
#include "settings.h"

typedef struct {
    uint64_t clients, values, bytes; /* the last two of one update */
    fa_dtype dtype;
    uint8_t *pool;
    uint64_t pool_bytes;
    fa_model *model; /* the initial one */
} workload;

/* Call workload_clear even if it fails. */
bool workload_init(workload *self, const settings *wanted, fa_error *err);
void workload_clear(workload *self);

const uint8_t *workload_values(const workload *self, uint64_t round, uint64_t client);
double workload_weight(uint64_t client);
/* The model's tensors, holding that update's values: an array for free(). */
fa_tensor *workload_tensors(const workload *self, uint64_t round, uint64_t client, fa_error *err);

/* Compares every value with the round's weighted mean, and gives the largest error in units of the last
 * place. Fails if that is more than rounding can explain, even in an f32 sum. */
bool workload_check(const workload *self, uint64_t round, const fa_model *published, double *ulps,
                    fa_error *err);
