/* One gRPC call, as either end sees it. A call belongs to its connection's event loop, and is used only
 * there.
 *
 * Bulk data: a method may name a `bytes` field of its message as bulk. The bytes of that field are handed
 * over in pieces, straight from the read buffer, and can be sent with no copy. */
#pragma once

#include <event2/event.h>
#include <protobuf-c/protobuf-c.h>
#include <stdint.h>

#include "fedagg/error.h"

enum {
    FA_RPC_MAX_CHUNK = 1 << 20,                 /* bulk bytes in one message */
    FA_RPC_MAX_MESSAGE = (1 << 20) + (1 << 16), /* any message, packed */
    FA_RPC_MAX_BEARER = 128,
    FA_RPC_LONGEST_BATCH_MS = 60,
    FA_RPC_SMALL_MESSAGE = 32 << 10, /* a message up to this size is never refused for want of memory */
};

typedef struct fa_call fa_call;

/* Callbacks never run inside a function of this header, and get the context that the call was given. */
typedef struct {
    /* The message is freed on return. Its strings are UTF-8, and held no NUL. */
    void (*on_message)(void *context, const ProtobufCMessage *message);
    /* The next bulk bytes, never none, valid until return. Needed only by methods that receive bulk. */
    void (*on_bulk)(void *context, const uint8_t *data, size_t size);
    /* Optional, and only on the server: the client has sent all, and all of it was delivered. */
    void (*on_end)(void *context);
    /* Optional: what was queued is nearly all written, so it is time to queue more. */
    void (*on_writable)(void *context);
    /* Always comes, once and last; the call is then gone, and so are its references to borrowed memory.
     * On the server: FA_OK if the handler finished the call (with any status), or else why it ended:
     * FA_CANCELLED, FA_TIMEOUT, FA_UNAVAILABLE, FA_MALFORMED... On the client: the server's status, or why
     * there is none. */
    void (*on_close)(void *context, const fa_error *outcome);
} fa_call_handler;

typedef struct {
    const char *path; /* "/fedagg.v1.Aggregator/Push" */
    const ProtobufCMessageDescriptor *request, *response;
    bool streams_requests;                /* if not, the transport insists on exactly one request */
    uint32_t request_bulk, response_bulk; /* numbers of fields that are members of a oneof, or 0 */
    uint32_t largest_response;            /* that a client takes, if more than FA_RPC_MAX_MESSAGE */
} fa_method;

/* The first three members of an fa_method, from protobuf-c's names for the package and the two messages. */
#define FA_METHOD(full_path, package, input, output)                                                         \
    .path = (full_path), .request = &package##__##input##__descriptor,                                       \
    .response = &package##__##output##__descriptor

/* Sending only queues. If memory runs out the call ends, and on_close says so. After the call has been
 * finished or cancelled, these do nothing. Bulk is split into messages of at most FA_RPC_MAX_CHUNK as it is
 * written. */
void fa_call_send(fa_call *call, const ProtobufCMessage *message);
void fa_call_send_bulk(fa_call *call, const void *data, uint64_t size); /* borrows `data` until on_close */
void fa_call_send_bulk_copy(fa_call *call, const void *data, size_t size);
void fa_call_send_bulk_file(fa_call *call, int fd, uint64_t offset,
                            uint64_t size); /* borrows `fd` until on_close */

/* Backpressure. Bulk is delivered only up to this many bytes from the call's start, and the peer's window
 * follows: it can get no more than a small base window ahead, which waits here in order with whatever comes
 * after it. The limit only rises. It starts at 0 on the server, and at UINT64_MAX on the client. */
void fa_call_allow(fa_call *call, uint64_t bulk_bytes);

/* Says that the peer is to send this much bulk from the call's start. While much of it is due, the socket is
 * read in large batches, which can delay anything else from that peer by FA_RPC_LONGEST_BATCH_MS. */
void fa_call_expect_bulk(fa_call *call, uint64_t bulk_bytes);

/* Whether silence from the peer counts toward the idle limit. On the server it does until the requests end,
 * except while bulk is waiting on fa_call_allow. A peer that does not take what is queued for it always
 * counts as idle. */
void fa_call_expect_input(fa_call *call, bool expected);

/* Server: ends the call after what is queued, with the status that `outcome` maps to (NULL for OK) and with
 * its code in the `fedagg-reason` trailer. No callback but on_close follows. */
void fa_call_finish(fa_call *call, const fa_error *outcome);
/* Server: has the client make its later calls on a new connection. */
void fa_call_retire_connection(fa_call *call);
/* Client: adds one header to a call that has just been started, before its loop runs again. The caller keeps
 * both texts alive until on_close. */
void fa_call_set_metadata(fa_call *call, const char *name, const char *value);
/* Client: no more requests follow. */
void fa_call_end(fa_call *call);
/* Either end: abandons the call. No callback but on_close follows. */
void fa_call_cancel(fa_call *call);

struct event_base *fa_call_loop(const fa_call *call);
bool fa_call_shares_connection(const fa_call *call); /* with another call, at the moment */
const char *fa_call_peer(const fa_call *call);       /* "127.0.0.1:50312" */
/* Server: the token of the call's authorization header, or "". One that is too long is cut short. */
const char *fa_call_bearer(const fa_call *call);
/* Server: whether the caller says that it is some version of this library, as in the command or a relay. */
bool fa_call_is_from_library(const fa_call *call);
/* Client: the HTTP status of an answer that has no gRPC status, as from an ingress; or 0. Valid in on_close.
 */
unsigned fa_call_http_status(const fa_call *call);
/* Messages' bytes with their five-byte prefixes: delivered so far, and queued so far. Valid in on_close too,
 * where bytes that were queued and never written are left out. */
uint64_t fa_call_bytes_in(const fa_call *call);
uint64_t fa_call_bytes_out(const fa_call *call);
