/* The inside of a call. It is internal to the transport. A connection owns its calls, and only its event loop
 * uses them.
 *
 * The functions of call.h only queue, set flags and mark the call as due. The connection's flush then does
 * the work, in fa_call_advance. That is why no callback ever runs inside one of them. */
#pragma once

#include "rpc/connection.h"
#include "rpc/inbox.h"
#include "rpc/outbox.h"
#include "rpc/server.h"
#include "rpc/status.h"

typedef enum {
    FA_CALL_OPEN,      /* the only stage in which the handler is called, but for on_close */
    FA_CALL_FINISHING, /* server: the status follows what is queued */
    FA_CALL_ANSWERED,  /* server: the status is submitted, and the last bytes are being written */
    FA_CALL_OVER,      /* it closes in the next flush */
} fa_call_stage;

#define FA_RPC_AGENT "fedagg/" /* how a user agent of this library begins */

/* What the peer's headers have said so far. */
typedef struct {
    size_t size; /* of the list being read */
    bool is_grpc, is_post, has_status, is_complete;
    bool is_own_library;
    unsigned http_status; /* on the server, of the answer */
    fa_grpc_status status;
    fa_code reason;
    char bearer[FA_RPC_MAX_BEARER + 1];
    const fa_route *route;
    void *service;
} fa_heading;

struct fa_call {
    fa_connection *connection;
    TAILQ_ENTRY(fa_call) link, due_link;
    const fa_method *method;        /* NULL until the server has routed it */
    const fa_call_handler *handler; /* NULL if nobody is to hear of it */
    void *context;

    fa_call_stage stage;
    int32_t stream_id; /* 0 before the stream opens, and once nothing more is to be said on it */
    uint64_t started_at, deadline;
    fa_heading heading;
    const char *metadata_name, *metadata_value; /* a client's extra header, or NULL */
    fa_inbox inbox;
    fa_outbox outbox;
    uint64_t wire_end; /* where its last frame ends in the connection's stream */
    uint64_t bytes_out;

    bool is_due;
    bool headers_submitted;
    bool ended;     /* this end has said that it is done: fa_call_finish or fa_call_end */
    bool cancelled; /* by this end */
    bool sent_bulk;
    bool deferred; /* nghttp2 has to be told when there is more to send */
    bool writing;  /* the wire has bytes of it */
    bool wrote;    /* and they have since been written */
    bool expects_input;
    unsigned input_ticks, output_ticks; /* of the watchdog, with no progress */

    fa_error status;
};

fa_call *fa_call_create(fa_connection *connection, fa_error *err);
void fa_call_set_method(fa_call *call, const fa_method *method);
void fa_call_set_timeout(fa_call *call, uint64_t timeout);

void fa_call_mark_due(fa_call *call);
/* Ends the call now, whatever is queued, unless it is over already. The peer is told if it can be. */
void fa_call_stop(fa_call *call, const fa_error *status);
void fa_call_fail(fa_call *call, fa_code code, const char *format, ...) __attribute__((format(printf, 3, 4)));
/* Parts the call from its stream, of which it hears no more. */
void fa_call_leave_stream(fa_call *call);

/* For the flush. These run callbacks, and may free the call. */
void fa_call_advance(fa_call *call);
void fa_call_note_written(fa_call *call);
