#include "clients/c/floats.h"

#include <stdlib.h>

#include "core/checked.h"
#include "core/names.h"

bool fa_floats_check(const fa_tensor *tensor, fa_error *err)
{
    fa_extent extent;
    if (!fa_tensor_measure(tensor, &extent, err)) {
        return false;
    }
    if (tensor->layout != FA_DENSE || !fa_dtype_is_float(tensor->dtype)) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': expected dense floats, got %s %s", tensor->name,
                       fa_name_layout(tensor->layout), fa_name_dtype(tensor->dtype));
    }
    return tensor->values || extent.elements == 0 ||
           fa_fail(err, FA_INVALID, "tensor '%s' has no data", tensor->name);
}

fa_tensor *fa_tensor_allocate(fa_tensor_pool *pool, const fa_tensor *description, fa_error *err)
{
    fa_extent extent;
    if (!fa_tensor_measure(description, &extent, err)) {
        return NULL;
    }
    uint64_t key_bytes = fa_round_up(extent.key_bytes, sizeof(double));
    uint64_t size = sizeof(fa_tensor) + key_bytes + extent.value_bytes;
    fa_tensor *tensor = pool ? fa_tensor_pool_allocate(pool, size, err) : malloc(size);
    if (!tensor) {
        if (!pool) {
            fa_fail_memory(err);
        }
        return NULL;
    }
    *tensor = *description;
    tensor->keys = tensor + 1;
    tensor->values = (const char *)tensor->keys + key_bytes;
    return tensor;
}
