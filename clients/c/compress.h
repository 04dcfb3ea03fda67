/* fa_compress and fa_delta_make for tensors that may not fit in memory. The pool owns the result; with a
 * NULL pool, it is one block for free(). Any thread may call them. */
#pragma once

#include "clients/c/tensor_pool.h"
#include "fedagg/client.h"

fa_tensor *fa_compress_in(fa_tensor_pool *pool, const fa_tensor *dense, const fa_compression *how,
                          fa_error *err);
fa_tensor *fa_delta_make_in(fa_tensor_pool *pool, const fa_tensor *values, const fa_tensor *base,
                            const fa_tensor *residual, fa_error *err);
