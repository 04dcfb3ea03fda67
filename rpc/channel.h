/* The client's end: one connection to a server, on the caller's event loop, made when a call needs it and
 * made again after it is lost. It honours HTTPS_PROXY and NO_PROXY, and never raises SIGPIPE. Only that
 * loop's thread may use the channel. */
#pragma once

#include "rpc/call.h"
#include "rpc/tls.h"

typedef struct {
    const char *server; /* HOST:PORT */
    /* Nanoseconds. A connection that cannot be made, or that answers no keepalive ping, within this long
     * fails its calls as FA_UNAVAILABLE. */
    uint64_t idle_timeout;
    const char *token; /* sent with each call as its bearer token; or NULL */
    /* NULL for plain text. If the two ends cannot agree on TLS, calls fail as FA_UNAUTHENTICATED. */
    fa_tls *tls;
    bool direct; /* through no proxy, whatever the environment says */
} fa_channel_options;

typedef struct fa_channel fa_channel;

fa_channel *fa_channel_create(struct event_base *loop, const fa_channel_options *options, fa_error *err);
/* Open calls get on_close with FA_CANCELLED before it returns. Not for use in a callback. Accepts NULL. */
void fa_channel_free(fa_channel *channel);

/* Starts a call, which can be sent on at once. `timeout` is its deadline in nanoseconds from now, or 0 for
 * none. A failure to connect comes through on_close. */
fa_call *fa_channel_call(fa_channel *channel, const fa_method *method, const fa_call_handler *handler,
                         void *context, uint64_t timeout, fa_error *err);
