/* Arrays that grow. The caller owns the array and frees it with free(). After a failure it is unchanged. */
#pragma once

#include <stddef.h>

#include "fedagg/error.h"

/* Changes the length of `array`, a pointer variable that may be NULL, to `count` items. */
#define FA_RESIZE(array, count, err) fa_resize(&(array), (count), sizeof *(array), (err))
/* Makes room for one item after the first `count`, by doubling the size_t variable `capacity` if needed. */
#define FA_GROW(array, count, capacity, err) fa_grow(&(array), (count), &(capacity), sizeof *(array), (err))

bool fa_resize(void *array_variable, size_t count, size_t item_size, fa_error *err);
bool fa_grow(void *array_variable, size_t count, size_t *capacity, size_t item_size, fa_error *err);
