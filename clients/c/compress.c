#include "clients/c/compress.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clients/c/floats.h"
#include "clients/c/select.h"
#include "core/checked.h"
#include "core/names.h"

enum {
    LARGEST_I8_STEP = 127,
    LARGEST_I4_STEP = 7,
    DEFAULT_I8_BLOCK = 256,
    DEFAULT_I4_BLOCK = 128,
};

static fa_tensor describe(const fa_tensor *dense, const fa_compression *how)
{
    return (fa_tensor){.name = dense->name,
                       .dtype = how->dtype == FA_NO_DTYPE ? dense->dtype : how->dtype,
                       .rank = dense->rank,
                       .shape = dense->shape,
                       .layout = how->layout};
}

static fa_tensor *discard(const fa_tensor_pool *pool, fa_tensor *result)
{
    if (!pool) {
        free(result);
    }
    return NULL;
}

/* Copies `count` values, rounding each once. */
static bool convert(fa_tensor *result, uint64_t to, const fa_tensor *dense, uint64_t from, uint64_t count,
                    fa_error *err)
{
    double largest = fa_dtype_max(result->dtype);
    for (uint64_t i = 0; i < count; i++) {
        fa_floats_trim(from + i, 1);
        double value = fa_float_load(dense, from + i);
        if (fabs(value) > largest && isfinite(value)) {
            return fa_fail(err, FA_OUT_OF_RANGE, "tensor '%s': %g at index %" PRIu64 " is too large for %s",
                           dense->name, value, from + i, fa_name_dtype(result->dtype));
        }
        fa_float_store(result, to + i, value);
    }
    return true;
}

static fa_tensor *to_dense(fa_tensor_pool *pool, const fa_tensor *dense, const fa_compression *how,
                           fa_error *err)
{
    fa_tensor description = describe(dense, how);
    fa_tensor *result = fa_tensor_allocate(pool, &description, err);
    if (result && !convert(result, 0, dense, 0, fa_tensor_elements(dense), err)) {
        return discard(pool, result);
    }
    return result;
}

/* ---- Entries and rows */

static bool gather(fa_tensor *result, const fa_tensor *dense, fa_selection *selection, fa_error *err)
{
    size_t index_width = fa_dtype_size(result->index_dtype);
    uint64_t row_width = selection->row_width;
    for (uint64_t entry = 0; entry < selection->count; entry++) {
        uint64_t index = fa_selection_next(selection);
        memcpy((char *)result->keys + entry * index_width, &index, index_width); /* low bytes come first */
        if (!convert(result, entry * row_width, dense, index * row_width, row_width, err)) {
            return false;
        }
    }
    return true;
}

/* `places` is how many indices there could be. */
static fa_tensor *to_indexed(fa_tensor_pool *pool, const fa_tensor *dense, const fa_compression *how,
                             fa_selection selection, uint64_t places, fa_error *err)
{
    fa_dtype narrowest = places <= (uint64_t)INT32_MAX + 1 ? FA_I32 : FA_I64;
    if (how->index_dtype == FA_I32 && narrowest != FA_I32) {
        fa_fail(err, FA_INVALID, "tensor '%s' is too large for i32 indices", dense->name);
        return NULL;
    }
    fa_tensor description = describe(dense, how);
    description.index_dtype = how->index_dtype == FA_NO_DTYPE ? narrowest : how->index_dtype;
    description.entries = selection.count;
    fa_tensor *result = fa_tensor_allocate(pool, &description, err);
    if (result && !gather(result, dense, &selection, err)) {
        return discard(pool, result);
    }
    return result;
}

static uint64_t share_of(uint64_t elements, double fraction)
{
    return fraction > 0 ? fa_max(1, (uint64_t)rint((double)elements * fraction)) : elements;
}

/* ---- Blocks */

/* Values are stored in order, so the first of a pair of i4 clears their byte. */
static void store_step(fa_tensor *blocks, uint64_t index, int step)
{
    uint8_t *bytes = (uint8_t *)blocks->values;
    if (blocks->dtype == FA_I8) {
        bytes[index] = (uint8_t)step;
    } else if (index % 2 == 0) {
        bytes[index / 2] = (uint8_t)step & 0xf;
    } else {
        bytes[index / 2] |= (uint8_t)((unsigned)step << 4);
    }
}

/* Returns the block's scale, which is not finite if some value is not. The scale clips no value, so less than
 * a step is left over, and error feedback cannot build up. */
static float quantize(const fa_tensor *dense, uint64_t first, uint64_t end, fa_tensor *blocks)
{
    double peak = 0;
    for (uint64_t i = first; i < end; i++) {
        double magnitude = fabs(fa_float_load(dense, i));
        peak = magnitude > peak || isnan(magnitude) ? magnitude : peak;
    }
    double largest = blocks->dtype == FA_I4 ? LARGEST_I4_STEP : LARGEST_I8_STEP;
    float scale = (float)(peak / largest);
    bool usable = scale > 0 && isfinite(scale);
    for (uint64_t i = first; i < end; i++) {
        double step = usable ? rint(fa_float_load(dense, i) / scale) : 0;
        /* A subnormal scale may have been rounded down by much. */
        store_step(blocks, i, (int)(fabs(step) > largest ? copysign(largest, step) : step));
    }
    return scale;
}

static fa_tensor *to_blocks(fa_tensor_pool *pool, const fa_tensor *dense, const fa_compression *how,
                            fa_error *err)
{
    fa_tensor description = describe(dense, how);
    description.dtype = how->dtype == FA_NO_DTYPE ? FA_I8 : how->dtype;
    description.block = how->block > 0        ? how->block
                        : how->dtype == FA_I4 ? DEFAULT_I4_BLOCK
                                              : DEFAULT_I8_BLOCK;
    fa_tensor *result = fa_tensor_allocate(pool, &description, err);
    uint64_t elements = fa_tensor_elements(dense);
    for (uint64_t first = 0; result && first < elements; first += result->block) {
        fa_floats_trim(first, result->block);
        ((float *)result->keys)[first / result->block] =
            quantize(dense, first, fa_min(first + result->block, elements), result);
    }
    return result;
}

static bool check_request(const fa_tensor *dense, const fa_compression *how, fa_error *err)
{
    bool suits =
        how->layout == FA_BLOCKS ? how->dtype == FA_I8 || how->dtype == FA_I4 : fa_dtype_is_float(how->dtype);
    if (how->dtype != FA_NO_DTYPE && !suits) {
        return fa_fail(err, FA_INVALID, "%s values cannot be %s", fa_name_layout(how->layout),
                       fa_name_dtype(how->dtype));
    }
    if (!(how->fraction >= 0 && how->fraction <= 1) || (how->fraction > 0 && how->layout != FA_SPARSE)) {
        return fa_fail(err, FA_INVALID, "a fraction lies between 0 and 1, and is for the sparse layout only");
    }
    return how->layout != FA_ROWS || dense->rank > 0 ||
           fa_fail(err, FA_INVALID, "tensor '%s' is a scalar, and has no rows", dense->name);
}

fa_tensor *fa_compress_in(fa_tensor_pool *pool, const fa_tensor *dense, const fa_compression *how,
                          fa_error *err)
{
    if (!fa_floats_check(dense, err) || !check_request(dense, how, err)) {
        return NULL;
    }
    uint64_t elements = fa_tensor_elements(dense);
    switch (how->layout) {
    case FA_SPARSE:
        return to_indexed(pool, dense, how, fa_select_entries(dense, share_of(elements, how->fraction)),
                          elements, err);
    case FA_ROWS:
        return to_indexed(pool, dense, how, fa_select_rows(dense), dense->shape[0], err);
    case FA_BLOCKS:
        return to_blocks(pool, dense, how, err);
    default:
        return to_dense(pool, dense, how, err);
    }
}

fa_tensor *fa_compress(const fa_tensor *dense, const fa_compression *how, fa_error *err)
{
    return fa_compress_in(NULL, dense, how, err);
}
