#include "workload.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/pages.h"

enum {
    STRIDE = 16, /* values from one window to the next */
};

static bool describe_model(workload *self, uint64_t tensors, fa_error *err)
{
    for (uint64_t i = 0; i < tensors; i++) {
        uint64_t start = self->values * i / tensors;
        uint64_t length = self->values * (i + 1) / tensors - start;
        char name[40];
        snprintf(name, sizeof name, "layer%06" PRIu64 ".weight", i);
        fa_tensor tensor = {
            .name = name, .dtype = FA_F32, .rank = 1, .shape = &length, .values = self->pool + start};
        if (!fa_model_add(self->model, &tensor, err)) {
            return false;
        }
    }
    return true;
}

bool workload_init(workload *self, const settings *wanted, fa_error *err)
{
    uint64_t pool_values = wanted->values + STRIDE * (wanted->clients + wanted->rounds);
    *self = (workload){
        .clients = wanted->clients,
        .values = wanted->values,
        .bytes = wanted->values * sizeof(float),
        .pool_bytes = pool_values * sizeof(float),
    };
    self->pool = fa_pages_map(self->pool_bytes, err);
    self->model = self->pool ? fa_model_create(err) : NULL;
    if (!self->model) {
        return false;
    }
    /* From 1 to 2, where the last place of every value, and of every mean, is FLT_EPSILON. */
    unsigned seed = 1;
    for (uint64_t i = 0; i < pool_values; i++) {
        self->pool[i] = 1 + (float)(rand_r(&seed) >> 8) * FLT_EPSILON;
    }
    return describe_model(self, wanted->tensors, err);
}

void workload_clear(workload *self)
{
    fa_model_free(self->model);
    fa_pages_unmap(self->pool, self->pool_bytes);
    *self = (workload){0};
}

const float *workload_values(const workload *self, uint64_t round, uint64_t client)
{
    return self->pool + STRIDE * (round + client);
}

double workload_weight(uint64_t client)
{
    return (double)(100 + client % 7 * 50);
}

fa_tensor *workload_tensors(const workload *self, uint64_t round, uint64_t client, fa_error *err)
{
    size_t count = fa_model_count(self->model);
    fa_tensor *tensors = calloc(count, sizeof *tensors);
    if (!tensors) {
        fa_fail_memory(err);
        return NULL;
    }
    const float *values = workload_values(self, round, client);
    for (size_t i = 0; i < count; i++) {
        tensors[i] = fa_model_tensors(self->model)[i];
        tensors[i].values = values;
        values += fa_tensor_elements(&tensors[i]);
    }
    return tensors;
}

static double true_mean(const workload *self, uint64_t round, uint64_t index)
{
    double sum = 0;
    double weight = 0;
    for (uint64_t client = 0; client < self->clients; client++) {
        sum += workload_weight(client) * workload_values(self, round, client)[index];
        weight += workload_weight(client);
    }
    return sum / weight;
}

bool workload_check(const workload *self, uint64_t round, const fa_model *published, double *ulps,
                    fa_error *err)
{
    *ulps = 0;
    uint64_t index = 0;
    for (size_t i = 0; i < fa_model_count(self->model); i++) {
        const fa_tensor *sent = &fa_model_tensors(self->model)[i];
        const fa_tensor *got = fa_model_find(published, sent->name);
        if (!got || got->dtype != FA_F32 || !fa_tensor_same_shape(sent, got)) {
            return fa_fail(err, FA_CORRUPT, "the published model has lost tensor '%s'", sent->name);
        }
        for (uint64_t element = 0; element < sent->shape[0]; element++, index++) {
            double mean = true_mean(self, round, index);
            double value = ((const float *)got->values)[element];
            double error = fabs(value - mean) / FLT_EPSILON;
            if (!(error <= (double)self->clients + 2)) {
                return fa_fail(err, FA_CORRUPT, "%s[%" PRIu64 "] was published as %.9g, but the mean is %.9g",
                               sent->name, element, value, mean);
            }
            *ulps = fmax(*ulps, error);
        }
    }
    return true;
}
