/* Adds the limits on connections that evhttp lacks: how many there are, how long each lasts, and how much
 * each buffers. The fa_http owns this state, and only its event loop uses it. */
#pragma once

#include <event2/http.h>
#include <event2/listener.h>

#include "rpc/tls.h"

enum {
    FA_HTTP_MAX_CONNECTIONS = 32,
    FA_HTTP_LIFETIME_SECONDS = 10
};

typedef struct fa_http_connections fa_http_connections;

/* Watches the connections that `server` takes from `listener`, which speak TLS unless `tls` is NULL. */
fa_http_connections *fa_http_connections_watch(struct evhttp *server, struct evconnlistener *listener,
                                               fa_tls *tls, fa_error *err);
/* Closes them all, and must come before the server is freed. Accepts NULL. */
void fa_http_connections_free(fa_http_connections *connections);
