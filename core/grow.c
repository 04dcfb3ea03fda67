#include "core/grow.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

bool fa_resize(void *array_variable, size_t count, size_t item_size, fa_error *err)
{
    void *array;
    uint64_t bytes;
    memcpy(&array, array_variable, sizeof array);
    if (!fa_multiply(count, item_size, &bytes) || !(array = realloc(array, fa_max(bytes, 1)))) {
        return fa_fail_memory(err);
    }
    memcpy(array_variable, &array, sizeof array);
    return true;
}

bool fa_grow(void *array_variable, size_t count, size_t *capacity, size_t item_size, fa_error *err)
{
    if (count < *capacity) {
        return true;
    }
    size_t larger = fa_max(2 * count, 8);
    if (!fa_resize(array_variable, larger, item_size, err)) {
        return false;
    }
    *capacity = larger;
    return true;
}
