/* The HTTP/2 connection that both ends share. It is internal to the transport. An endpoint owns its
 * connections, and only the thread of its event loop may use them.
 *
 *     socket <-> wire <-> nghttp2 (session.c) -> inbox -> deframer -> handler
 *              (cipher)                       <- outbox <- handler
 *
 * What differs between a server and a client, which is mostly headers, is a role: responder.c or requester.c.
 */
#pragma once

#include <nghttp2/nghttp2.h>
#include <sys/queue.h>

#include "core/names.h"
#include "rpc/call.h"
#include "rpc/wire.h"

typedef struct fa_connection fa_connection;

typedef struct {
    bool is_server;
    /* Watchdog ticks of silence before a ping, and then before the peer is taken for dead. */
    unsigned ticks_to_ping, ticks_to_answer;

    void (*on_header)(fa_call *call, const char *name, const char *value);
    void (*on_headers_end)(fa_call *call);
    void (*on_stream_end)(fa_call *call); /* the peer has sent all */
    void (*on_reset)(fa_call *call, uint32_t http2_error);
    /* Submits the headers, trailers or reset that the call's stage asks for, if any. */
    void (*submit)(fa_call *call);
} fa_endpoint_role;

/* What the connections of one server loop, or of one channel, share. Its owner fills in the first part. */
typedef struct fa_endpoint {
    const fa_endpoint_role *role;
    struct event_base *loop;
    uint64_t idle_timeout;
    fa_tls *tls;                          /* NULL for plain text */
    const char *proxy;                    /* its address, for messages; or NULL */
    fa_quota *message_quota, *held_quota; /* NULL for none */
    size_t most_unpacked;                 /* as for fa_arena */
    void (*on_gone)(struct fa_endpoint *endpoint, fa_connection *connection);

    TAILQ_HEAD(, fa_connection) connections; /* by `idle_since`, oldest first */
    uint8_t *read_buffer;
    bool reading; /* so that buffer is in use */
} fa_endpoint;

struct fa_connection {
    fa_endpoint *endpoint;
    TAILQ_ENTRY(fa_connection) link;
    fa_name peer;
    nghttp2_session *session;
    fa_wire wire;
    struct event *readable, *writable, *nudge;

    TAILQ_HEAD(, fa_call) calls;
    TAILQ_HEAD(, fa_call) due; /* those with something to do in the next flush */
    size_t call_count;
    uint64_t idle_since; /* when it opened, or last came to have no call */
    bool has_served;

    bool greeted;   /* the peer's first SETTINGS has come */
    bool retiring;  /* it is to close once it has no call */
    bool lingering; /* HTTP/2 is over, and its last bytes are on their way */
    bool flushing;  /* a flush is under way or about to be, so no nudge is needed */
    bool blocked;   /* the socket takes no more for now */
    bool watching_reads, watching_writes;
    uint64_t linger_delay;
    uint64_t linger_until;   /* at least, unless the peer hangs up first */
    uint32_t protocol_error; /* what our GOAWAY said */
    fa_error failure;        /* once this is set, the next flush frees the connection */

    struct {
        struct event *tick, *alarm;
        uint64_t alarm_at; /* 0 if not set */
        uint64_t acknowledged, ping_offset;
        unsigned handshake_ticks, silent_ticks, stuck_ticks;
    } watchdog;
};

bool fa_endpoint_init(fa_endpoint *endpoint, fa_error *err);
/* Frees every connection now, with fa_connection_close. */
void fa_endpoint_close_all(fa_endpoint *endpoint, const fa_error *why);
void fa_endpoint_clear(fa_endpoint *endpoint);

/* A connection can queue calls before it has a socket. */
fa_connection *fa_connection_create(fa_endpoint *endpoint, const char *peer, fa_error *err);
/* Takes the descriptor. A client names the `server` that TLS is to verify; a server passes NULL. */
void fa_connection_attach(fa_connection *connection, int fd, const char *server);

/* These five run no callback: they leave work for a flush, later in this turn of the loop. */
void fa_connection_nudge(fa_connection *connection);
void fa_connection_fail(fa_connection *connection, const fa_error *why);
void fa_connection_retire(fa_connection *connection);
/* Retires it, and leaves the peer time to read why. */
void fa_connection_dismiss(fa_connection *connection);
/* For a connection with no call: reads what has come, which may show that it is over. */
void fa_connection_catch_up(fa_connection *connection);

/* Ends its calls with `why`, says goodbye as far as the socket takes it at once, and frees it. Not for use in
 * a callback of a call. */
void fa_connection_close(fa_connection *connection, const fa_error *why);

static inline bool fa_connection_has_failed(const fa_connection *connection)
{
    return connection->failure.code != FA_OK;
}

static inline const fa_endpoint_role *fa_connection_role(const fa_connection *connection)
{
    return connection->endpoint->role;
}
