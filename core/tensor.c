#include "fedagg/tensor.h"

#include <float.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/scalar.h"
#include "core/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(size_t) == 8,
               "tensors are used in place, so the CPU must be 64-bit and little-endian");

static const struct {
    size_t size;
    double max;           /* floats only */
    unsigned opaque_bits; /* of an element; opaque types only */
} dtypes[FA_DTYPE_COUNT] = {
    [FA_F64] = {8, DBL_MAX},
    [FA_F32] = {4, FLT_MAX},
    [FA_F16] = {2, 65504},
    [FA_BF16] = {2, 0x1.fep127},
    [FA_I64] = {8},
    [FA_I32] = {4},
    [FA_I16] = {2},
    [FA_I8] = {1},
    [FA_U64] = {8},
    [FA_U32] = {4},
    [FA_U16] = {2},
    [FA_U8] = {1},
    [FA_BOOL] = {1},
    [FA_EXACT] = {32},
    [FA_BINNED] = {24},
    [FA_I4] = {1},

    [FA_F8_E4M3] = {1, .opaque_bits = 8},
    [FA_F8_E5M2] = {1, .opaque_bits = 8},
    [FA_F8_E4M3FNUZ] = {1, .opaque_bits = 8},
    [FA_F8_E5M2FNUZ] = {1, .opaque_bits = 8},
    [FA_F8_E8M0] = {1, .opaque_bits = 8},
    [FA_F6_E2M3] = {1, .opaque_bits = 6},
    [FA_F6_E3M2] = {1, .opaque_bits = 6},
    [FA_F4] = {1, .opaque_bits = 4},
    [FA_C64] = {8, .opaque_bits = 64},
};

size_t fa_dtype_size(fa_dtype dtype)
{
    return (unsigned)dtype < FA_DTYPE_COUNT ? dtypes[dtype].size : 0;
}

double fa_dtype_max(fa_dtype dtype)
{
    return (unsigned)dtype < FA_DTYPE_COUNT ? dtypes[dtype].max : 0;
}

bool fa_dtype_is_float(fa_dtype dtype)
{
    return fa_dtype_max(dtype) > 0;
}

bool fa_dtype_is_opaque(fa_dtype dtype)
{
    return (unsigned)dtype < FA_DTYPE_COUNT && dtypes[dtype].opaque_bits > 0;
}

bool fa_check_tensor_name(const char *name, fa_error *err)
{
    if (!name || !*name) {
        return fa_fail(err, FA_BAD_NAME, "a tensor has no name");
    }
    if (strnlen(name, FA_MAX_TENSOR_NAME + 1) > FA_MAX_TENSOR_NAME) {
        return fa_fail(err, FA_BAD_NAME, "tensor '%.60s...' has a name of over %d bytes", name,
                       FA_MAX_TENSOR_NAME);
    }
    if (!fa_text_is_plain(name)) {
        return fa_fail(err, FA_BAD_NAME, "tensor '%s' has a name with control characters, or not in UTF-8",
                       name);
    }
    return true;
}

/* Axes of length 0 are left out of the limit, so that no product of some of the axes can overflow either. */
static bool check_shape(const fa_tensor *tensor, fa_error *err)
{
    if (tensor->rank > FA_MAX_RANK) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "it has %zu axes; the limit is %d", tensor->rank, FA_MAX_RANK);
    }
    uint64_t bytes = fa_dtype_size(tensor->dtype);
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        if (!fa_multiply(bytes, fa_max(tensor->shape[axis], 1), &bytes) || bytes > FA_MAX_BYTES) {
            return fa_fail(err, FA_LIMIT_EXCEEDED, "shape %s is too large; the limit is %s",
                           fa_name_shape(tensor->shape, tensor->rank).text, fa_name_bytes(FA_MAX_BYTES).text);
        }
    }
    return true;
}

static bool measure_indexed(const fa_tensor *tensor, fa_extent *extent, fa_error *err)
{
    if (tensor->index_dtype != FA_I32 && tensor->index_dtype != FA_I64) {
        return fa_fail(err, FA_TYPE_MISMATCH, "expected i32 or i64 indices, got %s",
                       fa_name_dtype(tensor->index_dtype));
    }
    uint64_t places = extent->elements;
    if (tensor->layout == FA_ROWS) {
        if (tensor->rank == 0) {
            return fa_fail(err, FA_MALFORMED, "a scalar has no rows");
        }
        places = tensor->shape[0];
        extent->row_width = places > 0 ? extent->elements / places : 0;
    }
    if (tensor->entries > places) {
        return fa_fail(err, FA_BAD_INDEX, "expected at most %" PRIu64 " entries, got %" PRIu64, places,
                       tensor->entries);
    }
    extent->key_count = tensor->entries;
    extent->key_bytes = tensor->entries * fa_dtype_size(tensor->index_dtype);
    extent->value_count = tensor->entries * extent->row_width;
    return true;
}

static bool measure_blocks(const fa_tensor *tensor, fa_extent *extent, fa_error *err)
{
    if (tensor->dtype != FA_I8 && tensor->dtype != FA_I4) {
        return fa_fail(err, FA_TYPE_MISMATCH, "expected i8 or i4 values in blocks, got %s",
                       fa_name_dtype(tensor->dtype));
    }
    if (tensor->block < FA_MIN_BLOCK || tensor->block > FA_MAX_BLOCK ||
        (tensor->block & (tensor->block - 1))) {
        return fa_fail(err, FA_MALFORMED,
                       "expected a block that is a power of two from %d to %d, got %" PRIu32, FA_MIN_BLOCK,
                       FA_MAX_BLOCK, tensor->block);
    }
    extent->key_count = fa_divide_up(extent->elements, tensor->block);
    extent->key_bytes = extent->key_count * sizeof(float);
    return true;
}

static bool measure_sum(const fa_tensor *tensor, fa_extent *extent, fa_error *err)
{
    if (tensor->entries != 0 && tensor->entries != extent->elements) {
        return fa_fail(err, FA_MALFORMED, "expected %" PRIu64 " sums or none, got %" PRIu64, extent->elements,
                       tensor->entries);
    }
    extent->key_count = FA_SUM_KEYS;
    extent->key_bytes = FA_SUM_KEYS * sizeof(uint64_t);
    extent->value_count = tensor->entries;
    return true;
}

/* check_shape has bounded the elements, so their bits cannot overflow. */
static bool measure_opaque(const fa_tensor *tensor, fa_extent *extent, fa_error *err)
{
    if (tensor->layout != FA_DENSE) {
        return fa_fail(err, FA_TYPE_MISMATCH, "%s values must be dense", fa_name_dtype(tensor->dtype));
    }
    if (extent->elements * dtypes[tensor->dtype].opaque_bits % CHAR_BIT != 0) {
        return fa_fail(err, FA_MALFORMED, "%s %s does not fill a whole number of bytes",
                       fa_name_dtype(tensor->dtype), fa_name_shape(tensor->shape, tensor->rank).text);
    }
    extent->value_count = fa_tensor_dense_bytes(tensor) / fa_dtype_size(tensor->dtype);
    return true;
}

static bool measure_layout(const fa_tensor *tensor, fa_extent *extent, fa_error *err)
{
    uint64_t elements = fa_tensor_elements(tensor);
    *extent = (fa_extent){.elements = elements, .row_width = 1, .value_count = elements};
    if (fa_dtype_is_opaque(tensor->dtype)) {
        return measure_opaque(tensor, extent, err);
    }
    if (tensor->dtype == FA_I4 && tensor->layout != FA_BLOCKS) {
        return fa_fail(err, FA_TYPE_MISMATCH, "expected i4 values only in blocks, got the layout %s",
                       fa_name_layout(tensor->layout));
    }
    switch (tensor->layout) {
    case FA_DENSE:
        return true;
    case FA_SPARSE:
    case FA_ROWS:
        return measure_indexed(tensor, extent, err);
    case FA_BLOCKS:
        return measure_blocks(tensor, extent, err);
    case FA_SUM:
        return measure_sum(tensor, extent, err);
    default:
        return fa_fail(err, FA_MALFORMED, "layout %d is unknown", (int)tensor->layout);
    }
}

bool fa_tensor_measure(const fa_tensor *tensor, fa_extent *extent, fa_error *err)
{
    if (!fa_check_tensor_name(tensor->name, err)) {
        return false;
    }
    bool is_for_sums = tensor->dtype == FA_EXACT || tensor->dtype == FA_BINNED;
    if (fa_dtype_size(tensor->dtype) == 0 || (is_for_sums && tensor->layout != FA_SUM)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s' has no known element type (got %d)", tensor->name,
                       (int)tensor->dtype);
    }
    if (!check_shape(tensor, err) || !measure_layout(tensor, extent, err)) {
        return fa_fail_within(err, "tensor '%s'", tensor->name);
    }
    extent->value_bytes = fa_values_bytes(tensor->dtype, extent->value_count);
    return true;
}

uint64_t fa_tensor_elements(const fa_tensor *tensor)
{
    uint64_t elements = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        elements *= tensor->shape[axis];
    }
    return elements;
}

uint64_t fa_tensor_dense_bytes(const fa_tensor *tensor)
{
    uint64_t elements = fa_tensor_elements(tensor);
    return fa_dtype_is_opaque(tensor->dtype) ? elements * dtypes[tensor->dtype].opaque_bits / CHAR_BIT
                                             : elements * fa_dtype_size(tensor->dtype);
}

bool fa_tensor_same_shape(const fa_tensor *a, const fa_tensor *b)
{
    return a->rank == b->rank &&
           (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0);
}
