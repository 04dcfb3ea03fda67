#include "clients/c/tensor_pool.h"

#include <stddef.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/pager.h"

enum {
    SMALLEST_REGION = 1 << 20,
    /* A region is at least this fraction of those before it, which keeps their number small. */
    GROWTH_DIVISOR = 16,
};

typedef struct fa_tensor_pool_region {
    struct fa_tensor_pool_region *older;
    char *start;
    uint64_t size;
} region;

static void free_regions(region *first)
{
    while (first) {
        region *older = first->older;
        fa_pager_free(first->start, first->size);
        free(first);
        first = older;
    }
}

static bool add_region(fa_tensor_pool *pool, uint64_t least, fa_error *err)
{
    if (pool->used == 0) { /* what a reset has kept is too small */
        fa_tensor_pool_clear(pool);
    }
    region *added = malloc(sizeof *added);
    if (!added) {
        return fa_fail_memory(err);
    }
    uint64_t size = fa_max(least, fa_max(SMALLEST_REGION, pool->total / GROWTH_DIVISOR));
    *added = (region){pool->newest, fa_pager_allocate(size, err), size};
    if (!added->start) {
        free(added);
        return false;
    }
    *pool = (fa_tensor_pool){added, .total = pool->total + size};
    return true;
}

void *fa_tensor_pool_allocate(fa_tensor_pool *pool, uint64_t size, fa_error *err)
{
    size = fa_round_up(fa_max(size, 1), _Alignof(max_align_t));
    if ((!pool->newest || size > pool->newest->size - pool->used) && !add_region(pool, size, err)) {
        return NULL;
    }
    pool->used += size;
    return pool->newest->start + (pool->used - size);
}

void fa_tensor_pool_reset(fa_tensor_pool *pool)
{
    if (pool->newest) {
        free_regions(pool->newest->older);
        pool->newest->older = NULL;
        *pool = (fa_tensor_pool){pool->newest, .total = pool->newest->size};
    }
}

void fa_tensor_pool_clear(fa_tensor_pool *pool)
{
    free_regions(pool->newest);
    *pool = (fa_tensor_pool){0};
}
