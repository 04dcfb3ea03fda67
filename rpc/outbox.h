/* What a call has queued to send, read back as a gRPC stream. Bulk gets its framing as it is read, so a queue
 * of any length costs only its list. It does no I/O. The call owns its outbox, and only the call's event loop
 * uses it. */
#pragma once

#include <sys/queue.h>

#include "rpc/deframer.h"
#include "rpc/wire.h"

typedef struct {
    STAILQ_HEAD(, fa_parcel) parcels; /* those before `current` are taken, but may not be written yet */
    struct fa_parcel *current;
    uint32_t bulk_field;
    uint64_t queued, taken; /* totals, with framing */

    uint8_t prefix[FA_BULK_PREFIX]; /* of the message being taken */
    size_t prefix_size, prefix_left;
    size_t body_left;
} fa_outbox;

void fa_outbox_init(fa_outbox *outbox, uint32_t bulk_field);
void fa_outbox_clear(fa_outbox *outbox);

bool fa_outbox_add_message(fa_outbox *outbox, const ProtobufCMessage *message, fa_error *err);
/* Borrows what the span names, or with `copy` keeps a copy of a span in memory. */
bool fa_outbox_add_bulk(fa_outbox *outbox, fa_span bulk, bool copy, fa_error *err);

static inline uint64_t fa_outbox_pending(const fa_outbox *outbox)
{
    return outbox->queued - outbox->taken;
}

/* How much to put in the next frame: at most `most` bytes, and no more than a few spans. */
size_t fa_outbox_frame_size(const fa_outbox *outbox, size_t most);
/* The next bytes, at least one, of an outbox that has some pending. A span of over FA_WIRE_SMALL bytes is
 * valid until the next sweep, and a smaller one until the next take. */
fa_span fa_outbox_take(fa_outbox *outbox, size_t most);
/* Frees what has been taken. */
void fa_outbox_sweep(fa_outbox *outbox);
