/* Reads an update's bytes in the order in which they are sent. A payload borrows the caller's tensors, and
 * belongs to one upload. */
#pragma once

#include "core/digest.h"
#include "fedagg/tensor.h"
#include "rpc/call.h"

enum {
    FA_PAYLOAD_WINDOW = 256 << 10
}; /* bytes */

/* Computes a payload's bytes, for tensors that are not in memory. */
typedef struct fa_payload_source {
    /* Writes one whole window, or the shorter last one. It is never asked for a window before it has made all
     * the earlier ones, but may be asked for one again. */
    bool (*fill)(struct fa_payload_source *source, uint64_t offset, uint8_t *window, size_t size,
                 fa_error *err);
} fa_payload_source;

typedef struct {
    const fa_tensor *tensor; /* NULL for a plain run of bytes */
    const uint8_t *keys, *values;
    uint64_t key_bytes, value_bytes;
} fa_payload_item;

typedef struct {
    fa_payload_item *items;
    size_t count;
    uint64_t size;

    /* The cursor. */
    uint64_t position;
    size_t item;
    uint64_t within_item;

    fa_hasher *hasher;
    uint64_t hashed; /* the furthest that the cursor has been: each byte is hashed once, however often it is
                        sent */

    uint8_t *shared_chunk; /* where small pieces are gathered, or a source's window is */

    fa_payload_source *source; /* optional */
    fa_error trouble;          /* of the source. From then on the cursor moves, and nothing is sent. */
} fa_payload;

/* Checks the tensors, and borrows them. Call fa_payload_clear even if it fails. */
bool fa_payload_init(fa_payload *payload, const fa_tensor *tensors, size_t count, fa_error *err);
/* The same for plain runs of bytes, which keep their order. */
bool fa_payload_init_runs(fa_payload *payload, const ProtobufCBinaryData *runs, size_t count, fa_error *err);
/* The same for tensors whose bytes come from a source. They keep their order. */
bool fa_payload_init_source(fa_payload *payload, const fa_tensor *tensors, size_t count,
                            fa_payload_source *source, fa_error *err);
void fa_payload_clear(fa_payload *payload);

/* `position` is at most the size. */
void fa_payload_seek(fa_payload *payload, uint64_t position);
/* Queues the next bytes, if any are left: enough to keep the socket busy until on_writable. */
void fa_payload_send(fa_payload *payload, fa_call *call);
/* Of the whole. It moves the cursor to the end. */
fa_digest fa_payload_digest(fa_payload *payload);
