/* A hash table from text to a number or pointer. It borrows its keys. A zeroed map is empty. Its hash is
 * seeded at random, so that peers cannot choose keys that collide. It has no lock, so its owner decides which
 * thread may use it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    const char *key; /* NULL in an empty slot */
    union {
        size_t index;
        void *pointer;
    };
} fa_map_slot;

typedef struct {
    fa_map_slot *slots;
    size_t count, capacity;
    uint64_t seed;
} fa_map;

/* Slots are valid until the map next changes. */
fa_map_slot *fa_map_find(const fa_map *map, const char *key);
/* Adds a key that is not in the map, and returns its slot for the caller to fill. */
fa_map_slot *fa_map_add(fa_map *map, const char *key, fa_error *err);
void fa_map_remove(fa_map *map, const char *key);
void fa_map_clear(fa_map *map); /* frees its memory */
