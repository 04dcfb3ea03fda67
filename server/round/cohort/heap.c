#include "server/round/cohort/heap.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

bool fa_heap_reserve(fa_heap *heap, size_t capacity, fa_error *err)
{
    if (capacity <= heap->capacity) {
        return true;
    }
    fa_ticket *tickets = reallocarray(heap->tickets, capacity, sizeof *tickets);
    if (!tickets) {
        return fa_fail_memory(err);
    }
    heap->tickets = tickets;
    heap->capacity = capacity;
    return true;
}

void fa_heap_clear(fa_heap *heap)
{
    free(heap->tickets);
    *heap = (fa_heap){0};
}

static bool precedes(fa_ticket a, fa_ticket b)
{
    return a.key != b.key ? a.key < b.key : strcmp(a.name, b.name) < 0;
}

static void sink(fa_heap *heap, size_t at, fa_ticket ticket)
{
    fa_ticket *tickets = heap->tickets;
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && precedes(tickets[child + 1], tickets[child]);
        if (!precedes(tickets[child], ticket)) {
            break;
        }
        tickets[at] = tickets[child];
    }
    tickets[at] = ticket;
}

void fa_heap_arrange(fa_heap *heap)
{
    for (size_t at = heap->count / 2; at-- > 0;) {
        sink(heap, at, heap->tickets[at]);
    }
}

void fa_heap_push(fa_heap *heap, fa_ticket ticket)
{
    assert(heap->count < heap->capacity);
    size_t at = heap->count++;
    for (; at > 0 && precedes(ticket, heap->tickets[(at - 1) / 2]); at = (at - 1) / 2) {
        heap->tickets[at] = heap->tickets[(at - 1) / 2];
    }
    heap->tickets[at] = ticket;
}

const char *fa_heap_pop(fa_heap *heap)
{
    if (heap->count == 0) {
        return NULL;
    }
    const char *first = heap->tickets[0].name;
    heap->count--;
    sink(heap, 0, heap->tickets[heap->count]);
    return first;
}
