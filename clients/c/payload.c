#include "clients/c/payload.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/pager.h"

enum {
    /* Hashed and queued at a time: small enough to be still in the cache when the socket reads it. */
    BATCH = FA_RPC_MAX_CHUNK,
    /* Below this, copying a piece costs less than giving it a message of its own. */
    SMALL_PIECE = 16 << 10,
    SHARED_CHUNK = FA_PAYLOAD_WINDOW,
};

typedef struct {
    const uint8_t *data;
    uint64_t size;
} piece;

static size_t key_width(const fa_tensor *tensor)
{
    switch (tensor->layout) {
    case FA_DENSE:
        return fa_dtype_size(tensor->dtype);
    case FA_BLOCKS:
        return sizeof(float);
    default:
        return fa_dtype_size(tensor->index_dtype);
    }
}

/* A tensor's size is a multiple of its narrowest element, which so decides what can follow it aligned. */
static uint64_t alignment_rank(const fa_tensor *tensor)
{
    size_t keys = key_width(tensor);
    size_t values = fa_dtype_size(tensor->dtype);
    return 16 * fa_min(keys, values) + fa_max(keys, values);
}

/* The payload has no padding, so wide elements go first. Ties keep the caller's order, so that the same
 * update always has the same digest. */
static int compare_items(const void *left, const void *right)
{
    const fa_tensor *a = ((const fa_payload_item *)left)->tensor;
    const fa_tensor *b = ((const fa_payload_item *)right)->tensor;
    if (alignment_rank(a) != alignment_rank(b)) {
        return alignment_rank(a) > alignment_rank(b) ? -1 : 1;
    }
    return (a > b) - (a < b);
}

static bool add_item(fa_payload *payload, const fa_tensor *tensor, fa_error *err)
{
    fa_extent extent;
    if (!fa_tensor_measure(tensor, &extent, err)) {
        return false;
    }
    if ((extent.key_bytes > 0 && !tensor->keys) || (extent.value_bytes > 0 && !tensor->values)) {
        return fa_fail(err, FA_INVALID, "tensor '%s' has no data", tensor->name);
    }
    payload->items[payload->count++] =
        (fa_payload_item){tensor, tensor->keys, tensor->values, extent.key_bytes, extent.value_bytes};
    payload->size += extent.key_bytes + extent.value_bytes;
    return payload->size <= FA_MAX_BYTES ||
           fa_fail(err, FA_LIMIT_EXCEEDED, "the update is over %s", fa_name_bytes(FA_MAX_BYTES).text);
}

static bool make_room(fa_payload *payload, size_t count, fa_error *err)
{
    *payload = (fa_payload){.items = calloc(count + 1, sizeof *payload->items),
                            .shared_chunk = malloc(SHARED_CHUNK),
                            .hasher = fa_hasher_create(err)};
    return (payload->items && payload->shared_chunk && payload->hasher) || fa_fail_memory(err);
}

bool fa_payload_init_runs(fa_payload *payload, const ProtobufCBinaryData *runs, size_t count, fa_error *err)
{
    if (!make_room(payload, count, err)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        payload->items[payload->count++] =
            (fa_payload_item){.values = runs[i].data, .value_bytes = runs[i].len};
        payload->size += runs[i].len;
    }
    return true;
}

bool fa_payload_init_source(fa_payload *payload, const fa_tensor *tensors, size_t count,
                            fa_payload_source *source, fa_error *err)
{
    if (!make_room(payload, count, err)) {
        return false;
    }
    payload->source = source;
    for (size_t i = 0; i < count; i++) {
        payload->items[payload->count++] = (fa_payload_item){&tensors[i]};
        payload->size += fa_tensor_dense_bytes(&tensors[i]);
    }
    return true;
}

bool fa_payload_init(fa_payload *payload, const fa_tensor *tensors, size_t count, fa_error *err)
{
    *payload = (fa_payload){0};
    if (count > FA_MAX_TENSORS) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "the update has %zu tensors; the limit is %d", count,
                       FA_MAX_TENSORS);
    }
    if (!make_room(payload, count, err)) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!add_item(payload, &tensors[i], err)) {
            return false;
        }
    }
    qsort(payload->items, count, sizeof *payload->items, compare_items);
    return true;
}

void fa_payload_clear(fa_payload *payload)
{
    free(payload->items);
    free(payload->shared_chunk);
    fa_hasher_free(payload->hasher);
    *payload = (fa_payload){0};
}

/* What is left of the keys or the values at the cursor, which is not at the end. */
static piece peek(fa_payload *payload)
{
    const fa_payload_item *item = &payload->items[payload->item];
    while (payload->within_item == item->key_bytes + item->value_bytes) {
        item = &payload->items[++payload->item];
        payload->within_item = 0;
    }
    uint64_t at = payload->within_item;
    if (at < item->key_bytes) {
        return (piece){item->keys + at, item->key_bytes - at};
    }
    at -= item->key_bytes;
    return (piece){item->values + at, item->value_bytes - at};
}

/* Moves the cursor toward `end`, which is beyond it, over bytes that lie together in memory, as a model's
 * tensors do. */
static piece take_from_memory(fa_payload *payload, uint64_t end)
{
    piece run = {peek(payload).data, 0};
    for (piece next; payload->position < end && (next = peek(payload)).data == run.data + run.size;) {
        uint64_t size = fa_min(next.size, end - payload->position);
        run.size += size;
        payload->within_item += size;
        payload->position += size;
    }
    return run;
}

/* The same, over bytes of one window. */
static piece take_from_source(fa_payload *payload, uint64_t end)
{
    uint64_t skipped = payload->position % FA_PAYLOAD_WINDOW;
    uint64_t offset = payload->position - skipped;
    size_t size = fa_min(FA_PAYLOAD_WINDOW, payload->size - offset);
    if (payload->trouble.code == FA_OK) {
        payload->source->fill(payload->source, offset, payload->shared_chunk, size, &payload->trouble);
    }
    payload->position = fa_min(offset + size, end);
    return (piece){payload->shared_chunk + skipped, payload->position - offset - skipped};
}

static piece take(fa_payload *payload, uint64_t end)
{
    uint64_t start = payload->position;
    piece run = payload->source ? take_from_source(payload, end) : take_from_memory(payload, end);
    if (payload->position > payload->hashed) {
        fa_hasher_add(payload->hasher, run.data + (payload->hashed - start),
                      payload->position - payload->hashed);
        payload->hashed = payload->position;
    }
    return run;
}

void fa_payload_seek(fa_payload *payload, uint64_t position)
{
    if (payload->source) { /* which need not make again what has been hashed */
        payload->position = fa_min(position, payload->hashed);
    } else if (position < payload->position) {
        payload->position = payload->item = payload->within_item = 0;
    }
    while (payload->position < position) {
        take(payload, position);
    }
}

/* One window is enough, and it is copied while it is in the cache. */
static void send_from_source(fa_payload *payload, fa_call *call)
{
    if (payload->position < payload->size) {
        piece next = take(payload, payload->size);
        if (payload->trouble.code == FA_OK) {
            fa_call_send_bulk_copy(call, next.data, next.size);
        }
    }
}

static void send_from_memory(fa_payload *payload, fa_call *call)
{
    uint64_t end = fa_min(payload->position + BATCH, payload->size);
    size_t gathered = 0;
    fa_pager_trim(); /* the hasher does too, but bytes that are sent again do not pass through it */
    while (payload->position < end) {
        piece next = take(payload, end);
        bool small = next.size < SMALL_PIECE;
        if (gathered > 0 && (!small || gathered + next.size > SHARED_CHUNK)) {
            fa_call_send_bulk_copy(call, payload->shared_chunk, gathered);
            gathered = 0;
        }
        if (small) {
            memcpy(payload->shared_chunk + gathered, next.data, next.size);
            gathered += next.size;
        } else {
            fa_call_send_bulk(call, next.data, next.size);
        }
    }
    if (gathered > 0) {
        fa_call_send_bulk_copy(call, payload->shared_chunk, gathered);
    }
}

void fa_payload_send(fa_payload *payload, fa_call *call)
{
    if (payload->source) {
        send_from_source(payload, call);
    } else {
        send_from_memory(payload, call);
    }
}

fa_digest fa_payload_digest(fa_payload *payload)
{
    fa_payload_seek(payload, payload->size);
    return fa_hasher_digest(payload->hasher);
}
