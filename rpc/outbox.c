#include "rpc/outbox.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "fedagg/tensor.h"
#include "rpc/call.h"
#include "rpc/varint.h"

enum {
    PARCELS_A_FRAME = 16
};

/* One packed message, or bulk for any number of them. */
typedef struct fa_parcel {
    STAILQ_ENTRY(fa_parcel) link;
    bool is_bulk;
    fa_span rest;
    uint64_t end; /* its place in the stream */
    uint8_t bytes[];
} fa_parcel;

void fa_outbox_init(fa_outbox *outbox, uint32_t bulk_field)
{
    *outbox = (fa_outbox){.bulk_field = bulk_field};
    STAILQ_INIT(&outbox->parcels);
}

void fa_outbox_sweep(fa_outbox *outbox)
{
    fa_parcel *parcel = STAILQ_FIRST(&outbox->parcels);
    while (parcel != outbox->current) {
        STAILQ_REMOVE_HEAD(&outbox->parcels, link);
        free(parcel);
        parcel = STAILQ_FIRST(&outbox->parcels);
    }
}

void fa_outbox_clear(fa_outbox *outbox)
{
    outbox->current = NULL;
    outbox->queued = outbox->taken;
    fa_outbox_sweep(outbox);
}

/* Writes what comes before `size` bytes of a packed message, or of a bulk field if one is given. */
static size_t write_prefix(uint8_t prefix[FA_BULK_PREFIX], uint32_t bulk_field, size_t size)
{
    size_t used = FA_MESSAGE_PREFIX;
    if (bulk_field) {
        used += fa_varint_write(prefix + used, fa_bytes_tag(bulk_field));
        used += fa_varint_write(prefix + used, size);
    }
    size_t length = used - FA_MESSAGE_PREFIX + size;
    prefix[0] = 0;
    for (size_t i = 1; i < FA_MESSAGE_PREFIX; i++) {
        prefix[i] = (uint8_t)(length >> (8 * (FA_MESSAGE_PREFIX - 1 - i)));
    }
    return used;
}

static uint64_t framing_of_bulk(uint32_t field, uint64_t size)
{
    uint8_t scratch[FA_BULK_PREFIX];
    size_t last = size % FA_RPC_MAX_CHUNK;
    return size / FA_RPC_MAX_CHUNK * write_prefix(scratch, field, FA_RPC_MAX_CHUNK) +
           (last ? write_prefix(scratch, field, last) : 0);
}

/* Queues a parcel of `size` bytes, with room to hold them if it is `owned`. */
static fa_parcel *add(fa_outbox *outbox, bool is_bulk, uint64_t size, bool owned, fa_error *err)
{
    uint64_t limit = is_bulk ? FA_MAX_BYTES : FA_RPC_MAX_MESSAGE;
    if (size > limit) {
        fa_error_set(err, FA_LIMIT_EXCEEDED, "cannot send %ju bytes at once: the limit is %ju",
                     (uintmax_t)size, (uintmax_t)limit);
        return NULL;
    }
    fa_parcel *parcel = malloc(sizeof *parcel + (owned ? size : 0));
    if (!parcel) {
        fa_fail_memory(err);
        return NULL;
    }
    outbox->queued += size + (is_bulk ? framing_of_bulk(outbox->bulk_field, size) : FA_MESSAGE_PREFIX);
    *parcel =
        (fa_parcel){.is_bulk = is_bulk, .rest = {.data = parcel->bytes, .size = size}, .end = outbox->queued};
    STAILQ_INSERT_TAIL(&outbox->parcels, parcel, link);
    if (!outbox->current) {
        outbox->current = parcel;
    }
    return parcel;
}

bool fa_outbox_add_message(fa_outbox *outbox, const ProtobufCMessage *message, fa_error *err)
{
    fa_parcel *parcel = add(outbox, false, protobuf_c_message_get_packed_size(message), true, err);
    if (parcel) {
        protobuf_c_message_pack(message, parcel->bytes);
    }
    return parcel != NULL;
}

bool fa_outbox_add_bulk(fa_outbox *outbox, fa_span bulk, bool copy, fa_error *err)
{
    if (bulk.size == 0) {
        return true;
    }
    fa_parcel *parcel = add(outbox, true, bulk.size, copy, err);
    if (parcel && copy) {
        memcpy(parcel->bytes, bulk.data, bulk.size);
    } else if (parcel) {
        parcel->rest = bulk;
    }
    return parcel != NULL;
}

size_t fa_outbox_frame_size(const fa_outbox *outbox, size_t most)
{
    uint64_t size = 0;
    const fa_parcel *parcel = outbox->current;
    for (int i = 0; parcel && i < PARCELS_A_FRAME && size < most; i++) {
        size = parcel->end - outbox->taken;
        parcel = STAILQ_NEXT(parcel, link);
    }
    return fa_min(size, most);
}

static void begin_message(fa_outbox *outbox, const fa_parcel *parcel)
{
    outbox->body_left = parcel->is_bulk ? fa_min(parcel->rest.size, FA_RPC_MAX_CHUNK) : parcel->rest.size;
    outbox->prefix_size =
        write_prefix(outbox->prefix, parcel->is_bulk ? outbox->bulk_field : 0, outbox->body_left);
    outbox->prefix_left = outbox->prefix_size;
}

fa_span fa_outbox_take(fa_outbox *outbox, size_t most)
{
    fa_parcel *parcel = outbox->current;
    if (outbox->prefix_left == 0 && outbox->body_left == 0) {
        begin_message(outbox, parcel);
    }
    fa_span span;
    if (outbox->prefix_left > 0) {
        span = (fa_span){.data = outbox->prefix + outbox->prefix_size - outbox->prefix_left,
                         .size = fa_min(most, outbox->prefix_left)};
        outbox->prefix_left -= span.size;
    } else {
        span = fa_span_cut(&parcel->rest, fa_min(most, outbox->body_left));
        outbox->body_left -= span.size;
    }
    outbox->taken += span.size;
    if (outbox->taken == parcel->end) {
        outbox->current = STAILQ_NEXT(parcel, link);
    }
    return span;
}
