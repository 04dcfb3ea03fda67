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
/* The pointer that is stored under that key, or NULL. */
void *fa_map_get(const fa_map *map, const char *key);
/* Allocates a zeroed struct that ends in `char name[]`, copies the key there, and stores the struct under
 * that key, which must be new. The caller frees it after removing the key. */
#define FA_MAP_ADD_NAMED(map, type, key, err)                                                                \
    fa_map_add_named(map, key, sizeof(type), offsetof(type, name), err)
void *fa_map_add_named(fa_map *map, const char *key, size_t size, size_t name_offset, fa_error *err);
void fa_map_remove(fa_map *map, const char *key);
void fa_map_clear(fa_map *map); /* frees its memory */
