#include "kernels/sample.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pages.h"
#include "core/scalar.h"
#include "kernels/exact.h"
#include "kernels/op.h"

enum {
    GUARD_BYTES = 256,
    GUARD_VALUE = 0x7b, /* as any type this is large, so reading it spoils a result too */
    FILL_PERIOD = 65521,
    LARGE_ARRAY = 2 * FA_MIB,
    WHOLE_SHIFT = FA_EXACT_FRACTION_BITS - 64, /* where the units are in limb 1 */
};

size_t fa_array_bytes(const fa_array *array)
{
    return array->rows * fa_values_bytes(array->dtype, array->count);
}

/* Large arrays get the kind of pages that the server's have. */
bool fa_array_create(fa_array *array, fa_dtype dtype, size_t rows, size_t count, fa_error *err)
{
    uint64_t bytes;
    if (count > FA_MAX_BYTES || !fa_multiply(rows, fa_values_bytes(dtype, count), &bytes) ||
        bytes > FA_MAX_BYTES) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "a sample of %zu by %zu elements is too large", rows, count);
    }
    unsigned char *data =
        bytes >= LARGE_ARRAY ? fa_pages_map(bytes + GUARD_BYTES, err) : malloc(bytes + GUARD_BYTES);
    if (!data) {
        return fa_fail_memory(err);
    }
    memset(data, 0xff, bytes);
    memset(data + bytes, GUARD_VALUE, GUARD_BYTES);
    *array = (fa_array){dtype, rows, count, data};
    return true;
}

static void free_array(fa_array *array)
{
    size_t bytes = fa_array_bytes(array);
    if (bytes >= LARGE_ARRAY) {
        fa_pages_unmap(array->data, bytes + GUARD_BYTES);
    } else {
        free(array->data);
    }
}

void *fa_array_at(const fa_array *array, size_t row, size_t index)
{
    return array->data + row * fa_values_bytes(array->dtype, array->count) +
           fa_values_bytes(array->dtype, index);
}

bool fa_array_guard_intact(const fa_array *array)
{
    const unsigned char *guard = array->data + fa_array_bytes(array);
    return guard[0] == GUARD_VALUE && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0;
}

void fa_array_fill(fa_array *array, fa_sample *sample,
                   void (*draw)(fa_sample *sample, fa_dtype dtype, void *element))
{
    size_t size = fa_dtype_size(array->dtype);
    size_t bytes = fa_array_bytes(array);
    size_t period = fa_min(bytes, FILL_PERIOD * size);
    for (size_t at = 0; at < period; at += size) {
        draw(sample, array->dtype, array->data + at);
    }
    for (size_t at = period; at < bytes; at += period) {
        memcpy(array->data + at, array->data, fa_min(period, bytes - at));
    }
}

/* The high halves of two steps of a linear congruential generator, whose low bits are poor. */
uint64_t fa_sample_random(fa_sample *sample)
{
    uint64_t bits = 0;
    for (int half = 0; half < 2; half++) {
        sample->random = sample->random * UINT64_C(6364136223846793005) + 1;
        bits = bits << 32 | sample->random >> 32;
    }
    return bits;
}

double fa_sample_uniform(fa_sample *sample)
{
    return (double)(fa_sample_random(sample) >> 11) * 0x1p-52 - 1;
}

void fa_sample_draw(fa_sample *sample, fa_dtype dtype, void *element)
{
    if (fa_dtype_is_float(dtype)) {
        fa_scalar_store(dtype, element, 0, fa_sample_uniform(sample));
    } else {
        uint64_t bits = fa_sample_random(sample);
        fa_whole_store(dtype, element, dtype == FA_BOOL ? (int64_t)(bits % 2) : (int64_t)bits);
    }
}

__int128_t fa_whole_load(fa_dtype dtype, const void *element)
{
    if (dtype == FA_EXACT) {
        const uint64_t *limbs = ((const fa_exact *)element)->limbs;
        __uint128_t high = (__uint128_t)limbs[3] << 64 | limbs[2];
        return (__int128_t)(high << (64 - WHOLE_SHIFT) | limbs[1] >> WHOLE_SHIFT);
    }
    if (dtype == FA_I64 || dtype == FA_U64) {
        uint64_t bits;
        memcpy(&bits, element, sizeof bits);
        return dtype == FA_I64 ? (__int128_t)(int64_t)bits : (__int128_t)bits;
    }
    return (int64_t)fa_scalar_load(dtype, element, 0);
}

void fa_whole_store(fa_dtype dtype, void *element, __int128_t value)
{
    if (dtype == FA_EXACT) {
        __int128_t high = value >> (64 - WHOLE_SHIFT);
        *(fa_exact *)element =
            (fa_exact){{0, (uint64_t)value << WHOLE_SHIFT, (uint64_t)high, (uint64_t)(high >> 64)}};
    } else {
        memcpy(element, &value, fa_dtype_size(dtype));
    }
}

static bool check_plan(const fa_sample_plan *plan, fa_error *err)
{
    if (plan->updates < 1 || plan->updates > FA_SAMPLE_MAX_UPDATES) {
        return fa_fail(err, FA_INVALID, "a sample has 1 to %d updates", FA_SAMPLE_MAX_UPDATES);
    }
    if (plan->batch < 1 || plan->batch > FA_MAX_BATCH) {
        return fa_fail(err, FA_INVALID, "a batch has 1 to %d updates", FA_MAX_BATCH);
    }
    if (plan->sparsity < 1 || plan->width < 1 || plan->block < 1) {
        return fa_fail(err, FA_INVALID, "a sample's sparsity, row width and block are at least 1");
    }
    if (plan->piece < 1 || plan->piece % plan->block != 0) {
        return fa_fail(err, FA_INVALID, "a piece is a multiple of %zu values", plan->block);
    }
    if (plan->elements > INT32_MAX) {
        return fa_fail(err, FA_INVALID, "a sample has at most %d elements, to fit 32-bit indices", INT32_MAX);
    }
    return true;
}

bool fa_sample_create(fa_sample *sample, const char *op, const fa_params *params, const fa_sample_plan *plan,
                      fa_error *err)
{
    *sample = (fa_sample){.params = *params, .plan = *plan, .random = plan->seed};
    const fa_op *frontend = fa_op_find(op);
    if (!frontend) {
        return fa_fail(err, FA_INVALID, "op %s has no frontend", op);
    }
    sample->workspace = aligned_alloc(64, FA_MAX_WORKSPACE);
    if (!sample->workspace) {
        return fa_fail_memory(err);
    }
    return check_plan(plan, err) && frontend->make_sample(sample, err);
}

void fa_sample_free(fa_sample *sample)
{
    free_array(&sample->values);
    free_array(&sample->keys);
    free_array(&sample->output);
    free(sample->workspace);
}
