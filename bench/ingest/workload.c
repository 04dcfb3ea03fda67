#include "workload.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/pages.h"
#include "core/scalar.h"

enum {
    STRIDE = 16, /* values from one window to the next */
};

/* The values lie from 1 to 2, where this is the last place of every one, and of every mean. */
static double last_place(fa_dtype dtype)
{
    return dtype == FA_BF16 ? 0x1p-7 : dtype == FA_F16 ? 0x1p-10 : FLT_EPSILON;
}

static fa_model *even_shapes(const settings *wanted, fa_error *err)
{
    fa_model *shapes = fa_model_create(err);
    for (uint64_t i = 0; shapes && i < wanted->tensors; i++) {
        uint64_t length = wanted->values * (i + 1) / wanted->tensors - wanted->values * i / wanted->tensors;
        char name[40];
        snprintf(name, sizeof name, "layer%06" PRIu64 ".weight", i);
        if (!fa_model_add(shapes, &(fa_tensor){.name = name, .dtype = FA_F32, .rank = 1, .shape = &length},
                          err)) {
            fa_model_free(shapes);
            return NULL;
        }
    }
    return shapes;
}

static bool measure_shapes(workload *self, const fa_model *shapes, fa_error *err)
{
    const fa_tensor *tensors = fa_model_tensors(shapes);
    self->bytes = fa_model_bytes(shapes);
    if (self->bytes == 0) {
        return fa_fail(err, FA_INVALID, "the model has no values");
    }
    self->dtype = tensors->dtype;
    self->values = self->bytes / fa_dtype_size(self->dtype);
    for (size_t i = 0; i < fa_model_count(shapes); i++) {
        if (tensors[i].dtype != self->dtype || !fa_dtype_is_float(self->dtype) || self->dtype == FA_F64) {
            return fa_fail(err, FA_INVALID, "the model must be all f32, all f16 or all bf16, and '%s' is not",
                           tensors[i].name);
        }
    }
    return true;
}

static bool fill_pool(workload *self, uint64_t rounds, fa_error *err)
{
    uint64_t count = self->values + STRIDE * (self->clients + rounds);
    self->pool_bytes = count * fa_dtype_size(self->dtype);
    self->pool = fa_pages_map(self->pool_bytes, err);
    unsigned seed = 1;
    for (uint64_t i = 0; self->pool && i < count; i++) {
        fa_scalar_store(self->dtype, self->pool, i, 1 + (double)(rand_r(&seed) >> 8) * FLT_EPSILON);
    }
    return self->pool != NULL;
}

static bool make_model(workload *self, const fa_model *shapes, fa_error *err)
{
    self->model = fa_model_create(err);
    bool made = self->model != NULL;
    for (size_t i = 0; made && i < fa_model_count(shapes); i++) {
        fa_tensor tensor = fa_model_tensors(shapes)[i];
        tensor.values = self->pool + fa_model_bytes(self->model);
        made = fa_model_add(self->model, &tensor, err);
    }
    return made;
}

bool workload_init(workload *self, const settings *wanted, fa_error *err)
{
    *self = (workload){.clients = wanted->clients};
    fa_model *shapes = wanted->model ? fa_model_load(wanted->model, err) : even_shapes(wanted, err);
    bool made = shapes && measure_shapes(self, shapes, err) && fill_pool(self, wanted->rounds, err) &&
                make_model(self, shapes, err);
    fa_model_free(shapes);
    return made;
}

void workload_clear(workload *self)
{
    fa_model_free(self->model);
    fa_pages_unmap(self->pool, self->pool_bytes);
    *self = (workload){0};
}

const uint8_t *workload_values(const workload *self, uint64_t round, uint64_t client)
{
    return self->pool + STRIDE * (round + client) * fa_dtype_size(self->dtype);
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
    const uint8_t *values = workload_values(self, round, client);
    for (size_t i = 0; i < count; i++) {
        tensors[i] = fa_model_tensors(self->model)[i];
        tensors[i].values = values;
        values += fa_tensor_dense_bytes(&tensors[i]);
    }
    return tensors;
}

static double true_mean(const workload *self, uint64_t round, uint64_t index)
{
    double sum = 0;
    double weight = 0;
    for (uint64_t client = 0; client < self->clients; client++) {
        sum += workload_weight(client) *
               fa_scalar_load(self->dtype, workload_values(self, round, client), index);
        weight += workload_weight(client);
    }
    return sum / weight;
}

bool workload_check(const workload *self, uint64_t round, const fa_model *published, double *ulps,
                    fa_error *err)
{
    double unit = last_place(self->dtype);
    double tolerance = 1 + ((double)self->clients + 1) * FLT_EPSILON / unit;
    *ulps = 0;
    uint64_t index = 0;
    for (size_t i = 0; i < fa_model_count(self->model); i++) {
        const fa_tensor *sent = &fa_model_tensors(self->model)[i];
        const fa_tensor *got = fa_model_find(published, sent->name);
        if (!got || got->dtype != self->dtype || !fa_tensor_same_shape(sent, got)) {
            return fa_fail(err, FA_CORRUPT, "the published model has lost tensor '%s'", sent->name);
        }
        uint64_t elements = fa_tensor_elements(sent);
        for (uint64_t element = 0; element < elements; element++, index++) {
            double mean = true_mean(self, round, index);
            double value = fa_scalar_load(self->dtype, got->values, element);
            double error = fabs(value - mean) / unit;
            if (!(error <= tolerance)) {
                return fa_fail(err, FA_CORRUPT, "%s[%" PRIu64 "] was published as %.9g, but the mean is %.9g",
                               sent->name, element, value, mean);
            }
            *ulps = fmax(*ulps, error);
        }
    }
    return true;
}
