/* A connection's socket, and the batch of bytes on its way into it. Nothing else reads or writes a
 * connection's socket. It never raises SIGPIPE. The connection owns its wire, and only its event loop uses
 * it. */
#pragma once

#include <sys/types.h>

#include "rpc/buffer.h"
#include "rpc/cipher.h"

enum {
    FA_WIRE_SMALL = 2 << 10,    /* spans up to this size are copied, and larger ones are borrowed */
    FA_WIRE_UNSENT = 256 << 10, /* the socket takes no more while this much of it is still to leave */
};

/* Bytes in memory, or where `data` is NULL, in a file. */
typedef struct {
    const uint8_t *data;
    int fd;
    uint64_t offset, size;
} fa_span;

/* Returns the first `size` bytes of a span, and leaves it the rest. */
static inline fa_span fa_span_cut(fa_span *span, uint64_t size)
{
    fa_span front = *span;
    front.size = size;
    span->data = span->data ? span->data + size : NULL;
    span->offset += size;
    span->size -= size;
    return front;
}

typedef struct {
    int fd;            /* -1 until there is a socket */
    bool is_server;    /* whose program ignores SIGPIPE */
    bool has_heard;    /* the peer's first byte, which tells whether it speaks TLS */
    bool lacks_tls;    /* it does not, and is served only so that it can be told */
    size_t batch_read; /* the socket is readable only once it has this much; or 0 */
    fa_cipher *cipher; /* NULL for plain text */
    fa_buffer sealed;  /* records that the socket has yet to take; their bytes count as written */
    fa_buffer segments, copies;
    size_t next; /* the first segment that is not all written */
    /* Places in the stream of outgoing bytes. */
    uint64_t queued, written, acknowledged, batch_start;
} fa_wire;

/* `quota` pays for what fa_wire_return has to copy. */
void fa_wire_init(fa_wire *wire, fa_quota *quota, bool is_server);
/* Takes the descriptor. `tls` may be NULL, and `server` is as for fa_cipher_create. */
bool fa_wire_attach(fa_wire *wire, int fd, fa_tls *tls, const char *server, fa_error *err);
void fa_wire_close(fa_wire *wire);

/* Whether there is a socket, and any TLS handshake is done. Until then nothing may be added. */
bool fa_wire_is_ready(const fa_wire *wire);
/* Fails for a client whose calls must be refused: it lacks TLS, or its certificate is bad. */
bool fa_wire_check_peer(const fa_wire *wire, fa_error *err);

/* Reads `*size` bytes, which may be none. Fails if the connection ends after them. */
bool fa_wire_read(fa_wire *wire, uint8_t *buffer, size_t capacity, size_t *size, fa_error *err);

/* Sets `batch_read`. The end of the connection, or an error, still makes the socket readable at once. */
void fa_wire_batch_reads(fa_wire *wire, size_t bytes);

/* Adds to the batch. `owner` is any pointer that stands for whose bytes these are, or NULL. */
bool fa_wire_add(fa_wire *wire, fa_span span, const void *owner, fa_error *err);
bool fa_wire_add_copy(fa_wire *wire, const void *data, size_t size, fa_error *err);
bool fa_wire_is_full(const fa_wire *wire); /* no more should be added until the batch is written */
/* Writes as much as the socket takes. */
bool fa_wire_write(fa_wire *wire, fa_error *err);

static inline bool fa_wire_is_empty(const fa_wire *wire)
{
    return wire->written == wire->queued && wire->sealed.size == 0;
}

/* Stops borrowing from `owner`, by copying what is still to be written: a frame that has begun must be
 * completed. After a failure the wire can only be closed. */
bool fa_wire_return(fa_wire *wire, const void *owner, fa_error *err);
uint64_t fa_wire_unwritten(const fa_wire *wire, const void *owner);

/* Brings `acknowledged` up to date, and returns it: how much of the stream the peer's system has taken. */
uint64_t fa_wire_acknowledged(fa_wire *wire);
