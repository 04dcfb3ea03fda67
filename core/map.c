/* Open addressing with linear probing, at most half full. */
#include "core/map.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "core/digest.h"

static size_t home_of(const fa_map *map, const char *key)
{
    return XXH3_64bits_withSeed(key, strlen(key), map->seed) & (map->capacity - 1);
}

/* The key's slot, or the empty one where it belongs. */
static fa_map_slot *probe(const fa_map *map, const char *key)
{
    size_t at = home_of(map, key);
    while (map->slots[at].key && strcmp(map->slots[at].key, key) != 0) {
        at = (at + 1) & (map->capacity - 1);
    }
    return &map->slots[at];
}

static bool grow(fa_map *map, fa_error *err)
{
    fa_map larger = {.count = map->count, .capacity = map->capacity > 0 ? 2 * map->capacity : 16};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots) {
        return fa_fail_memory(err);
    }
    memcpy(&larger.seed, fa_digest_random().bytes, sizeof larger.seed);
    for (size_t i = 0; i < map->capacity; i++) {
        if (map->slots[i].key) {
            *probe(&larger, map->slots[i].key) = map->slots[i];
        }
    }
    free(map->slots);
    *map = larger;
    return true;
}

fa_map_slot *fa_map_find(const fa_map *map, const char *key)
{
    fa_map_slot *slot = map->count > 0 ? probe(map, key) : NULL;
    return slot && slot->key ? slot : NULL;
}

fa_map_slot *fa_map_add(fa_map *map, const char *key, fa_error *err)
{
    if (2 * (map->count + 1) > map->capacity && !grow(map, err)) {
        return NULL;
    }
    fa_map_slot *slot = probe(map, key);
    *slot = (fa_map_slot){.key = key};
    map->count++;
    return slot;
}

void *fa_map_get(const fa_map *map, const char *key)
{
    const fa_map_slot *slot = fa_map_find(map, key);
    return slot ? slot->pointer : NULL;
}

void *fa_map_add_named(fa_map *map, const char *key, size_t size, size_t name_offset, fa_error *err)
{
    size_t key_size = strlen(key) + 1;
    char *item = calloc(1, size + key_size);
    fa_map_slot *slot = item ? fa_map_add(map, memcpy(item + name_offset, key, key_size), err) : NULL;
    if (!slot) {
        free(item);
        fa_fail_memory(err);
        return NULL;
    }
    return slot->pointer = item;
}

void fa_map_remove(fa_map *map, const char *key)
{
    fa_map_slot *slot = fa_map_find(map, key);
    if (!slot) {
        return;
    }
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);
    /* Later keys of the run move back if the hole would hide them from a probe. */
    for (size_t at = (hole + 1) & mask; map->slots[at].key; at = (at + 1) & mask) {
        if (((at - home_of(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].key = NULL;
    map->count--;
}

void fa_map_clear(fa_map *map)
{
    free(map->slots);
    *map = (fa_map){0};
}
