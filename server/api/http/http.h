/* The HTTP port, which serves /healthz, /readyz, /metrics, /status, /board and the dashboard at /. It runs on
 * the event loop that it is given, and only that loop's thread may use it. It borrows what its options point
 * to. */
#pragma once

#include <event2/event.h>
#include <jansson.h>
#include <stdio.h>

#include "rpc/tls.h"
#include "server/api/access/access.h"

/* What the port reports on. These run on its event loop. `bearer` is the request's token, or empty. */
typedef struct {
    bool (*is_ready)(void *context, fa_error *why_not);
    /* These three fail with FA_UNAUTHENTICATED for a wrong token. The first gives a fedagg.v1.Status. */
    json_t *(*status)(void *context, const char *bearer, fa_error *err);
    json_t *(*activity)(void *context, const char *bearer, const char *query, fa_error *err);
    bool (*write_metrics)(void *context, const char *bearer, FILE *out, fa_error *err);
    void *context;
} fa_http_source;

typedef struct {
    const char *listen;
    fa_tls *tls; /* NULL for plain text */
    const fa_access *access;
    bool local_only; /* all that protects it is that only this machine can reach it */
} fa_http_options;

typedef struct fa_http fa_http;

fa_http *fa_http_create(struct event_base *loop, const fa_http_options *options, const fa_http_source *source,
                        fa_error *err);
const char *fa_http_address(const fa_http *http); /* as bound, with the real port */
void fa_http_free(fa_http *http);                 /* accepts NULL */
