/* The HTTP port, which serves /healthz, /readyz, /metrics, /status, /board and the dashboard at /. It runs on
 * the event loop that it is given, and only that loop's thread may use it. It borrows what its options point
 * to. */
#pragma once

#include <event2/event.h>

#include "rpc/server.h"
#include "server/api/service.h"

typedef struct {
    const char *listen;
    fa_tls *tls; /* NULL for plain text */
    const fa_service *service;
    const fa_rpc_server *rpc; /* for the number of its connections */
    bool local_only;          /* all that protects it is that only this machine can reach it */
} fa_http_options;

typedef struct fa_http fa_http;

fa_http *fa_http_create(struct event_base *loop, const fa_http_options *options, fa_error *err);
const char *fa_http_address(const fa_http *http); /* as bound, with the real port */
void fa_http_free(fa_http *http);                 /* accepts NULL */
