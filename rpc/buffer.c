#include "rpc/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

enum {
    FIRST_CAPACITY = 512
};

static int64_t charge_for(const fa_buffer *buffer, size_t capacity)
{
    return buffer->quota && capacity > buffer->exempt ? (int64_t)(capacity - buffer->exempt) : 0;
}

static void refund(fa_buffer *buffer, int64_t charge)
{
    if (charge > 0) {
        atomic_fetch_add(&buffer->quota->room, charge);
    }
}

static bool grow(fa_buffer *buffer, size_t needed, fa_error *err)
{
    size_t capacity = fa_max(fa_max(needed, FIRST_CAPACITY), buffer->capacity + buffer->capacity / 2);
    if (needed <= buffer->exempt) {
        capacity = fa_min(capacity, buffer->exempt);
    }
    int64_t charge = charge_for(buffer, capacity) - charge_for(buffer, buffer->capacity);
    if (charge > 0 && atomic_fetch_sub(&buffer->quota->room, charge) < charge) {
        refund(buffer, charge);
        return fa_fail(err, FA_BUSY, "the server's transport buffers are full: try again shortly");
    }
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) {
        refund(buffer, charge);
        return fa_fail_memory(err);
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

uint8_t *fa_buffer_extend(fa_buffer *buffer, size_t size, fa_error *err)
{
    uint64_t needed;
    if (!fa_add(buffer->size, size, &needed) || needed > INT32_MAX) {
        fa_fail_memory(err);
        return NULL;
    }
    if (needed > buffer->capacity && !grow(buffer, needed, err)) {
        return NULL;
    }
    buffer->size = needed;
    return buffer->data + needed - size;
}

bool fa_buffer_append(fa_buffer *buffer, const void *data, size_t size, fa_error *err)
{
    if (size == 0) {
        return true;
    }
    uint8_t *room = fa_buffer_extend(buffer, size, err);
    if (room) {
        memcpy(room, data, size);
    }
    return room != NULL;
}

bool fa_buffer_is_crowding(const fa_buffer *buffer, int64_t reserve)
{
    return charge_for(buffer, buffer->capacity) > 0 && buffer->quota->room < reserve;
}

void fa_buffer_drop(fa_buffer *buffer, size_t size)
{
    if (size == buffer->size) {
        fa_buffer_clear(buffer);
    } else if (size > 0) {
        buffer->size -= size;
        memmove(buffer->data, buffer->data + size, buffer->size);
    }
}

void fa_buffer_clear(fa_buffer *buffer)
{
    refund(buffer, charge_for(buffer, buffer->capacity));
    free(buffer->data);
    *buffer = (fa_buffer){.quota = buffer->quota, .exempt = buffer->exempt};
}
