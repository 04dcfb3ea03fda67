/* The memory of the rings through which updates flow to disk. Rings are cut from slabs, so that even a small
 * one lies in a huge page, which a disk transfers as one segment. Slabs are reused, because new pages cost
 * more than the bytes that pass through them. The budget owns the pool, and uses it under its lock. */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

enum {
    FA_RING_UNIT = 64 << 10,
    FA_LARGEST_SLAB = 64 * FA_RING_UNIT,
};

typedef struct {
    LIST_HEAD(, fa_ring_slab) slabs;
    uint64_t slab_bytes;   /* a power of two, from FA_RING_UNIT to FA_LARGEST_SLAB */
    uint64_t mapped, used; /* bytes in slabs, and in rings */
} fa_ring_pool;

/* `capacity` is a power of two from FA_RING_UNIT to the slab's size. Returns NULL if no slab has the room,
 * and another would take the pool over `limit` bytes or cannot be had. */
char *fa_ring_pool_take(fa_ring_pool *pool, uint64_t capacity, uint64_t limit);
void fa_ring_pool_return(fa_ring_pool *pool, const char *ring, uint64_t capacity);
/* Gives empty slabs back to the system, while the pool has more than `kept` bytes. */
void fa_ring_pool_trim(fa_ring_pool *pool, uint64_t kept);
