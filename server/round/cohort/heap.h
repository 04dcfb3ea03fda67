/* A min-heap of names, ordered by a number and then by their bytes. It borrows the names, and has no lock. A
 * zeroed heap is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

typedef struct {
    uint64_t key;
    const char *name;
} fa_heap_entry;

typedef struct {
    fa_heap_entry *entries;
    size_t count, capacity;
} fa_heap;

bool fa_heap_reserve(fa_heap *heap, size_t capacity, fa_error *err);
void fa_heap_clear(fa_heap *heap);

/* Makes a heap of entries that were written in any order. */
void fa_heap_arrange(fa_heap *heap);
void fa_heap_push(fa_heap *heap, fa_heap_entry entry); /* there must be room */
const char *fa_heap_pop(fa_heap *heap);                /* NULL if it is empty */
