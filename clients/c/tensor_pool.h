/* Memory from the pager for many tensors that are freed together, so that they share a few scratch files. The
 * pool owns the blocks. One thread at a time may use it. */
#pragma once

#include <stdint.h>

#include "fedagg/error.h"

/* Zeroed, it is empty. */
typedef struct {
    struct fa_tensor_pool_region *newest;
    uint64_t used;  /* of the newest region */
    uint64_t total; /* of all regions */
} fa_tensor_pool;

/* The block is aligned for any type, and its contents are undefined. */
void *fa_tensor_pool_allocate(fa_tensor_pool *pool, uint64_t size, fa_error *err);
/* Frees every block, but keeps some memory for the next ones. */
void fa_tensor_pool_reset(fa_tensor_pool *pool);
void fa_tensor_pool_clear(fa_tensor_pool *pool);
