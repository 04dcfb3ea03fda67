#include "server/ingest/budget.h"

#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"
#include "core/pages.h"
#include "server/ingest/ring_pool.h"

enum {
    SMALLEST_MAPPED = 64 << 10, /* smaller buffers come from malloc */
    RING_SHARE = 8,             /* a ring takes one part in this many of what is left for rings */
};

/* Memory that has not changed hands for this long is with slow clients, and not worth waiting for. */
#define PATIENCE FA_SECOND
#define LONGEST_WAIT (20 * FA_SECOND)

/* An idle buffer holds its own list entry. */
typedef struct spare {
    uint64_t capacity;
    LIST_ENTRY(spare) link;
} spare;

typedef LIST_HEAD(, spare) spare_list;

struct fa_budget {
    pthread_mutex_t lock;
    fa_signal returned;
    uint64_t memory_limit;
    _Atomic uint64_t disk_limit;
    uint64_t whole_limit, overdraft;
    uint64_t whole, disk; /* in use; `whole` counts headers too */
    fa_ring_pool rings;
    spare_list spares;
    uint64_t spare_bytes;
    uint64_t turnover_at;
};

static uint64_t power_of_two_below(uint64_t value)
{
    return UINT64_C(1) << (63 - __builtin_clzll(value));
}

fa_budget *fa_budget_create(fa_usage limit, fa_error *err)
{
    fa_budget *budget = calloc(1, sizeof *budget);
    if (!budget) {
        fa_fail_memory(err);
        return NULL;
    }
    pthread_mutex_init(&budget->lock, NULL);
    fa_signal_init(&budget->returned);
    budget->memory_limit = limit.memory;
    budget->disk_limit = limit.disk;
    budget->whole_limit = limit.memory - limit.memory / 8;
    budget->overdraft = FA_HEADER_OVERDRAFT;
    budget->rings.slab_bytes =
        power_of_two_below(fa_max(FA_RING_UNIT, fa_min(limit.memory / 8, FA_LARGEST_SLAB)));
    return budget;
}

static void unmap_all(spare_list *list)
{
    for (spare *buffer = LIST_FIRST(list), *next; buffer; buffer = next) {
        next = LIST_NEXT(buffer, link);
        fa_pages_unmap(buffer, buffer->capacity);
    }
}

void fa_budget_free(fa_budget *budget)
{
    if (budget) {
        unmap_all(&budget->spares);
        fa_ring_pool_trim(&budget->rings, 0);
        free(budget);
    }
}

fa_signal *fa_budget_signal(fa_budget *budget)
{
    return &budget->returned;
}

uint64_t fa_budget_whole_limit(const fa_budget *budget)
{
    return budget->whole_limit;
}

fa_usage fa_budget_limit(const fa_budget *budget)
{
    return (fa_usage){budget->memory_limit, budget->disk_limit};
}

void fa_budget_raise_disk_limit(fa_budget *budget, uint64_t bytes)
{
    budget->disk_limit = fa_max(budget->disk_limit, bytes);
}

void fa_budget_limit_overdraft(fa_budget *budget, uint64_t bytes)
{
    pthread_mutex_lock(&budget->lock);
    budget->overdraft = bytes;
    pthread_mutex_unlock(&budget->lock);
}

fa_usage fa_budget_usage(fa_budget *budget)
{
    pthread_mutex_lock(&budget->lock);
    fa_usage usage = {budget->whole + budget->rings.used, budget->disk};
    pthread_mutex_unlock(&budget->lock);
    return usage;
}

/* Sixteen sizes to each doubling: updates of about the same size reuse one another's buffers, and waste
 * little. */
static uint64_t capacity_for(uint64_t size)
{
    return size < SMALLEST_MAPPED ? size : fa_round_up(size, power_of_two_below(size) / 16);
}

static uint64_t less(uint64_t from, uint64_t amount)
{
    return from - fa_min(from, amount);
}

/* What whole updates and headers may use: their share, less what rings have borrowed from it. */
static uint64_t whole_share(const fa_budget *budget)
{
    return fa_min(budget->whole_limit, less(budget->memory_limit, budget->rings.mapped));
}

/* Rings own an eighth of the memory. With what they borrow from whole updates, they have at most 3/4. */
static uint64_t ring_limit(const fa_budget *budget, bool may_borrow)
{
    uint64_t own = budget->memory_limit - budget->whole_limit;
    return may_borrow ? fa_max(own, fa_min(6 * own, less(budget->memory_limit, budget->whole))) : own;
}

/* The smallest ring gets its memory later, from malloc. */
static void take_ring(fa_budget *budget, uint64_t limit, fa_room *room)
{
    fa_ring_pool *pool = &budget->rings;
    uint64_t share = fa_min(less(limit, pool->used) / RING_SHARE, pool->slab_bytes);
    room->capacity = power_of_two_below(fa_max(share, FA_SMALLEST_RING));
    while (room->capacity > FA_SMALLEST_RING &&
           !(room->memory = fa_ring_pool_take(pool, room->capacity, limit))) {
        room->capacity /= 2;
    }
}

static void *unlink_spare(fa_budget *budget, spare *buffer)
{
    LIST_REMOVE(buffer, link);
    budget->spare_bytes -= buffer->capacity;
    return buffer;
}

static void *reuse(fa_budget *budget, uint64_t capacity)
{
    spare *buffer;
    LIST_FOREACH (buffer, &budget->spares, link) {
        if (buffer->capacity == capacity) {
            return unlink_spare(budget, buffer);
        }
    }
    return NULL;
}

/* Unlocks, and then gives the system all but that many bytes of spares. */
static void unlock_and_keep(fa_budget *budget, uint64_t kept)
{
    spare_list surplus = {0};
    while (budget->spare_bytes > kept) {
        spare *buffer = unlink_spare(budget, LIST_FIRST(&budget->spares));
        LIST_INSERT_HEAD(&surplus, buffer, link);
    }
    pthread_mutex_unlock(&budget->lock);
    unmap_all(&surplus);
}

/* Keeps the spares that still fit. */
static void unlock_and_trim(fa_budget *budget)
{
    unlock_and_keep(budget, less(whole_share(budget), budget->whole));
}

/* Unless it is `inevitable`, the payload would need no disk once memory came back. */
static bool reserve_disk(fa_budget *budget, uint64_t size, bool inevitable, fa_error *err)
{
    if (inevitable && size > budget->disk_limit) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "the update is %s, and the server's --disk-budget is %s",
                       fa_name_bytes(size).text, fa_name_bytes(budget->disk_limit).text);
    }
    if (budget->disk + size > budget->disk_limit) {
        return fa_fail(err, FA_BUSY,
                       "the server has no room for %s just now: %s of its --disk-budget is in use",
                       fa_name_bytes(size).text, fa_name_bytes(budget->disk).text);
    }
    budget->disk += size;
    return true;
}

static fa_room_answer reserve(fa_budget *budget, uint64_t size, uint64_t filed_above, uint64_t asked_at,
                              bool streams, fa_room *room, fa_error *err)
{
    uint64_t now = fa_now();
    uint64_t capacity = capacity_for(size);
    bool could_fit = !streams && capacity <= budget->whole_limit;
    if (could_fit) {
        fa_ring_pool_trim(&budget->rings, fa_max(ring_limit(budget, false),
                                                 less(budget->memory_limit, budget->whole + capacity)));
    }
    bool fits = !streams && budget->whole + capacity <= whole_share(budget);
    if (!fits && could_fit && now - budget->turnover_at < PATIENCE && now - asked_at < LONGEST_WAIT) {
        return FA_ROOM_SOON;
    }
    bool journalled = size > filed_above;
    *room = (fa_room){.is_ring = !fits, .disk = !fits || journalled ? size : 0};
    if (room->disk > 0 && !reserve_disk(budget, size, journalled || !could_fit, err)) {
        room->disk = 0;
        return FA_ROOM_REFUSED;
    }
    if (fits) {
        room->capacity = capacity;
        room->memory = capacity < SMALLEST_MAPPED ? NULL : reuse(budget, capacity);
        budget->whole += capacity;
        budget->turnover_at = now;
    } else {
        take_ring(budget, ring_limit(budget, !could_fit), room);
    }
    return FA_ROOM_GRANTED;
}

static fa_room_answer take(fa_budget *budget, uint64_t size, uint64_t filed_above, uint64_t asked_at,
                           bool streams, fa_room *room, fa_error *err)
{
    pthread_mutex_lock(&budget->lock);
    fa_room_answer answer = reserve(budget, size, filed_above, asked_at, streams, room, err);
    unlock_and_trim(budget);
    if (answer != FA_ROOM_GRANTED || room->memory) {
        return answer;
    }
    room->memory =
        room->capacity < SMALLEST_MAPPED ? malloc(room->capacity) : fa_pages_map(room->capacity, err);
    if (!room->memory) {
        fa_budget_return_memory(budget, room);
        fa_budget_return_disk(budget, room->disk);
        room->disk = 0;
        fa_fail_memory(err);
        return FA_ROOM_REFUSED;
    }
    return FA_ROOM_GRANTED;
}

fa_room_answer fa_budget_take(fa_budget *budget, uint64_t size, uint64_t filed_above, uint64_t asked_at,
                              fa_room *room, fa_error *err)
{
    return take(budget, size, filed_above, asked_at, false, room, err);
}

fa_room_answer fa_budget_take_streaming(fa_budget *budget, uint64_t size, fa_room *room, fa_error *err)
{
    return take(budget, size, 0, 0, true, room, err);
}

void fa_budget_return_memory(fa_budget *budget, fa_room *room)
{
    if (room->capacity == 0) {
        return;
    }
    spare *buffer = NULL;
    if (room->capacity < SMALLEST_MAPPED) {
        free(room->memory);
    } else if (!room->is_ring) {
        buffer = (spare *)(void *)room->memory;
    }
    pthread_mutex_lock(&budget->lock);
    if (buffer) {
        buffer->capacity = room->capacity;
        LIST_INSERT_HEAD(&budget->spares, buffer, link);
        budget->spare_bytes += room->capacity;
    }
    if (!room->is_ring) {
        budget->whole -= room->capacity;
        budget->turnover_at = fa_now();
    } else if (room->capacity > FA_SMALLEST_RING) {
        fa_ring_pool_return(&budget->rings, room->memory, room->capacity);
    }
    unlock_and_trim(budget);
    room->memory = NULL;
    room->capacity = 0;
    if (!room->is_ring) {
        fa_signal_raise(&budget->returned);
    }
}

bool fa_budget_take_ring_for(fa_budget *budget, const fa_room *whole, uint64_t capacity, fa_room *ring)
{
    pthread_mutex_lock(&budget->lock);
    budget->whole -= whole->capacity; /* it is about to come back */
    uint64_t limit = ring_limit(budget, true);
    budget->whole += whole->capacity;
    *ring = (fa_room){.capacity = capacity, .is_ring = true, .disk = whole->disk};
    ring->memory =
        capacity <= budget->rings.slab_bytes ? fa_ring_pool_take(&budget->rings, capacity, limit) : NULL;
    pthread_mutex_unlock(&budget->lock);
    return ring->memory != NULL;
}

void fa_budget_drop_spares(fa_budget *budget, uint64_t idle_for)
{
    pthread_mutex_lock(&budget->lock);
    bool is_idle = fa_now() - budget->turnover_at >= idle_for;
    fa_ring_pool_trim(&budget->rings, is_idle ? 0 : UINT64_MAX);
    unlock_and_keep(budget, is_idle ? 0 : budget->spare_bytes);
}

void fa_budget_return_disk(fa_budget *budget, uint64_t bytes)
{
    pthread_mutex_lock(&budget->lock);
    budget->disk -= bytes;
    pthread_mutex_unlock(&budget->lock);
}

void fa_budget_charge_disk(fa_budget *budget, uint64_t bytes)
{
    pthread_mutex_lock(&budget->lock);
    budget->disk += bytes;
    pthread_mutex_unlock(&budget->lock);
}

bool fa_budget_charge_header(fa_budget *budget, uint64_t bytes, fa_error *err)
{
    pthread_mutex_lock(&budget->lock);
    bool fits = budget->whole + bytes <= whole_share(budget) + budget->overdraft;
    budget->whole += fits ? bytes : 0;
    /* The overdraft covers headers, so they need not cost anyone a spare buffer. */
    if (budget->whole + budget->spare_bytes > whole_share(budget) + budget->overdraft) {
        unlock_and_trim(budget);
    } else {
        pthread_mutex_unlock(&budget->lock);
    }
    return fits || fa_fail(err, FA_BUSY, "the server has no memory for another update's header just now");
}

void fa_budget_return_header(fa_budget *budget, uint64_t bytes)
{
    pthread_mutex_lock(&budget->lock);
    budget->whole -= bytes;
    pthread_mutex_unlock(&budget->lock);
}
