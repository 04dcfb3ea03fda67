#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "fedagg/client.h"

/* In every float type a zero is no bit set but the sign. So a NaN is an entry, for the server to refuse. */
static inline bool is_entry(const uint8_t *value, size_t width)
{
    uint64_t bits = 0;
    memcpy(&bits, value, width);
    return bits << (65 - 8 * width) != 0;
}

/* Counts the entries, and stores them if there is a place for them. */
static inline uint64_t gather_of_width(const fa_tensor *dense, size_t width, size_t index_width,
                                       uint8_t *indices, uint8_t *values)
{
    const uint8_t *value = dense->values;
    uint64_t elements = fa_tensor_elements(dense);
    uint64_t entries = 0;
    for (uint64_t index = 0; index < elements; index++, value += width) {
        if (!is_entry(value, width)) {
            continue;
        }
        if (values) {
            memcpy(indices + entries * index_width, &index, index_width); /* the low bytes come first */
            memcpy(values + entries * width, value, width);
        }
        entries++;
    }
    return entries;
}

/* With a constant width, the scan compiles to plain loads. */
static uint64_t gather(const fa_tensor *dense, size_t index_width, uint8_t *indices, uint8_t *values)
{
    switch (fa_dtype_size(dense->dtype)) {
    case 2:
        return gather_of_width(dense, 2, index_width, indices, values);
    case 4:
        return gather_of_width(dense, 4, index_width, indices, values);
    default:
        return gather_of_width(dense, 8, index_width, indices, values);
    }
}

static bool check_dense(const fa_tensor *dense, fa_error *err)
{
    fa_extent extent;
    if (!fa_tensor_measure(dense, &extent, err)) {
        return false;
    }
    if (dense->layout != FA_DENSE || !fa_dtype_is_float(dense->dtype)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': expected dense floats, got %s %s", dense->name,
                       fa_name_layout(dense->layout), fa_name_dtype(dense->dtype));
    }
    return true;
}

fa_tensor *fa_sparse_from_dense(const fa_tensor *dense, fa_error *err)
{
    if (!check_dense(dense, err)) {
        return NULL;
    }
    fa_dtype index_dtype = fa_tensor_elements(dense) <= (uint64_t)INT32_MAX + 1 ? FA_I32 : FA_I64;
    size_t index_width = fa_dtype_size(index_dtype);
    uint64_t entries = gather(dense, index_width, NULL, NULL);
    uint64_t index_bytes = fa_round_up(entries * index_width, sizeof(double));

    fa_tensor *sparse = malloc(sizeof *sparse + index_bytes + entries * fa_dtype_size(dense->dtype));
    if (!sparse) {
        fa_fail_memory(err);
        return NULL;
    }
    uint8_t *indices = (uint8_t *)(sparse + 1);
    uint8_t *values = indices + index_bytes;
    gather(dense, index_width, indices, values);
    *sparse = (fa_tensor){
        .name = dense->name,
        .dtype = dense->dtype,
        .rank = dense->rank,
        .shape = dense->shape,
        .values = values,
        .layout = FA_SPARSE,
        .index_dtype = index_dtype,
        .entries = entries,
        .keys = indices,
    };
    return sparse;
}
