/* The memory and disk that staged updates may use. Any thread may call these.
 *
 * Seven eighths of the memory hold whole updates, in buffers that are reused. The rest is for the rings
 * through which other updates flow to disk; rings borrow more for updates that will not be held whole. An
 * update waits for memory only while memory is changing hands quickly, so fast clients never pay for the
 * disk, and slow ones block nobody. */
#pragma once

#include <stdint.h>

#include "fedagg/error.h"
#include "server/base/signal.h"

enum {
    FA_INLINE_PAYLOAD =
        256 << 10, /* up to this size, a payload goes into the journal rather than a file of its own */
    FA_SMALLEST_RING = 32 << 10, /* not charged to the budget, so there is always one */
    FA_HEADER_OVERDRAFT = 24 << 20,
};

typedef struct {
    char *memory;
    uint64_t capacity;
    bool is_ring;  /* the memory holds only what has yet to be written */
    uint64_t disk; /* if not 0, the payload has a file */
} fa_room;

typedef enum {
    FA_ROOM_GRANTED,
    FA_ROOM_SOON, /* ask again on the budget's signal, or shortly */
    FA_ROOM_REFUSED,
} fa_room_answer;

typedef struct {
    uint64_t memory, disk;
} fa_usage;

typedef struct fa_budget fa_budget;

fa_budget *fa_budget_create(fa_usage limit, fa_error *err);
void fa_budget_free(fa_budget *budget); /* accepts NULL */

fa_signal *fa_budget_signal(fa_budget *budget); /* raised when memory comes back */
uint64_t fa_budget_whole_limit(const fa_budget *budget);
fa_usage fa_budget_limit(const fa_budget *budget);
fa_usage fa_budget_usage(fa_budget *budget);
/* Makes the limit on disk at least that. Only one thread at a time may call it. */
void fa_budget_raise_disk_limit(fa_budget *budget, uint64_t bytes);
/* Replaces FA_HEADER_OVERDRAFT. */
void fa_budget_limit_overdraft(fa_budget *budget, uint64_t bytes);

/* Room for a payload, which has been asked for since `asked_at`. One larger than `filed_above` gets a file
 * even if it fits in memory. Refuses with FA_BUSY or FA_LIMIT_EXCEEDED.
 */
fa_room_answer fa_budget_take(fa_budget *budget, uint64_t size, uint64_t filed_above, uint64_t asked_at,
                              fa_room *room, fa_error *err);
/* The same, but the room is a ring and a file even if the payload would fit in memory. */
fa_room_answer fa_budget_take_streaming(fa_budget *budget, uint64_t size, fa_room *room, fa_error *err);
void fa_budget_return_memory(fa_budget *budget, fa_room *room);
/* A ring of that capacity, a power of two, to replace a larger buffer that the caller then returns. Returns
 * whether there is one. */
bool fa_budget_take_ring_for(fa_budget *budget, const fa_room *whole, uint64_t capacity, fa_room *ring);
/* Gives the system the buffers that await reuse, if no memory has changed hands for that long. */
void fa_budget_drop_spares(fa_budget *budget, uint64_t idle_for);
void fa_budget_return_disk(fa_budget *budget, uint64_t bytes);
/* For a file that is there already, after a restart. */
void fa_budget_charge_disk(fa_budget *budget, uint64_t bytes);

/* The memory of headers crowds out payloads, and may overdraw the budget a little. Refuses with FA_BUSY. */
bool fa_budget_charge_header(fa_budget *budget, uint64_t bytes, fa_error *err);
void fa_budget_return_header(fa_budget *budget, uint64_t bytes);
