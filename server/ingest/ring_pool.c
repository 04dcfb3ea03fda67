#include "server/ingest/ring_pool.h"

#include <stdlib.h>

#include "core/pages.h"

typedef struct fa_ring_slab {
    char *memory;
    uint64_t taken; /* a bit for each unit */
    LIST_ENTRY(fa_ring_slab) link;
} slab;

static uint64_t units_of(uint64_t offset, uint64_t capacity)
{
    return UINT64_MAX >> (64 - capacity / FA_RING_UNIT) << offset / FA_RING_UNIT;
}

static char *cut(fa_ring_pool *pool, slab *from, uint64_t capacity)
{
    for (uint64_t offset = 0; offset < pool->slab_bytes; offset += capacity) {
        if (!(from->taken & units_of(offset, capacity))) {
            from->taken |= units_of(offset, capacity);
            pool->used += capacity;
            return from->memory + offset;
        }
    }
    return NULL;
}

static slab *add_slab(fa_ring_pool *pool)
{
    fa_error ignored;
    slab *added = malloc(sizeof *added);
    char *memory = added ? fa_pages_map(pool->slab_bytes, &ignored) : NULL;
    if (!memory) {
        free(added);
        return NULL;
    }
    *added = (slab){memory};
    LIST_INSERT_HEAD(&pool->slabs, added, link);
    pool->mapped += pool->slab_bytes;
    return added;
}

char *fa_ring_pool_take(fa_ring_pool *pool, uint64_t capacity, uint64_t limit)
{
    slab *each;
    LIST_FOREACH (each, &pool->slabs, link) {
        char *ring = cut(pool, each, capacity);
        if (ring) {
            return ring;
        }
    }
    each = pool->mapped + pool->slab_bytes <= limit ? add_slab(pool) : NULL;
    return each ? cut(pool, each, capacity) : NULL;
}

void fa_ring_pool_return(fa_ring_pool *pool, const char *ring, uint64_t capacity)
{
    slab *each;
    LIST_FOREACH (each, &pool->slabs, link) {
        uint64_t offset = (uintptr_t)ring - (uintptr_t)each->memory;
        if (offset < pool->slab_bytes) {
            each->taken &= ~units_of(offset, capacity);
            pool->used -= capacity;
            return;
        }
    }
}

void fa_ring_pool_trim(fa_ring_pool *pool, uint64_t kept)
{
    for (slab *each = LIST_FIRST(&pool->slabs), *next; each && pool->mapped > kept; each = next) {
        next = LIST_NEXT(each, link);
        if (!each->taken) {
            LIST_REMOVE(each, link);
            fa_pages_unmap(each->memory, pool->slab_bytes);
            free(each);
            pool->mapped -= pool->slab_bytes;
        }
    }
}
