#include "server/round/cohort/heap.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/grow.h"

bool fa_heap_reserve(fa_heap *heap, size_t capacity, fa_error *err)
{
    if (capacity > heap->capacity) {
        if (!FA_RESIZE(heap->entries, capacity, err)) {
            return false;
        }
        heap->capacity = capacity;
    }
    return true;
}

void fa_heap_clear(fa_heap *heap)
{
    free(heap->entries);
    *heap = (fa_heap){0};
}

static bool precedes(fa_heap_entry a, fa_heap_entry b)
{
    return a.key != b.key ? a.key < b.key : strcmp(a.name, b.name) < 0;
}

static void sink(fa_heap *heap, size_t at, fa_heap_entry entry)
{
    fa_heap_entry *entries = heap->entries;
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && precedes(entries[child + 1], entries[child]);
        if (!precedes(entries[child], entry)) {
            break;
        }
        entries[at] = entries[child];
    }
    entries[at] = entry;
}

void fa_heap_arrange(fa_heap *heap)
{
    for (size_t at = heap->count / 2; at-- > 0;) {
        sink(heap, at, heap->entries[at]);
    }
}

void fa_heap_push(fa_heap *heap, fa_heap_entry entry)
{
    assert(heap->count < heap->capacity);
    size_t at = heap->count++;
    for (; at > 0 && precedes(entry, heap->entries[(at - 1) / 2]); at = (at - 1) / 2) {
        heap->entries[at] = heap->entries[(at - 1) / 2];
    }
    heap->entries[at] = entry;
}

const char *fa_heap_pop(fa_heap *heap)
{
    if (heap->count == 0) {
        return NULL;
    }
    const char *first = heap->entries[0].name;
    heap->count--;
    sink(heap, 0, heap->entries[heap->count]);
    return first;
}
