/* Turns an array in Fortran's order into one in C's. It works in tiles, so both arrays may be paged. Any
 * thread may call it. */
#pragma once

#include "fedagg/tensor.h"

/* Whether the two orders differ for a tensor of this shape. */
bool fa_transpose_is_needed(const fa_tensor *tensor);
/* `tensor` gives the type and a shape for which it is needed. Fails only with FA_NO_MEMORY. */
bool fa_transpose(const fa_tensor *tensor, const void *fortran, void *values, fa_error *err);
