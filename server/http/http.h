/* The HTTP port: /healthz, /readyz, /metrics, /status and a page at /. */
#pragma once

#include <event2/event.h>
#include <jansson.h>
#include <stdio.h>

#include "fedagg/error.h"

/* What the port reports on. These run on its event loop. */
typedef struct {
    bool (*is_ready)(void *context, fa_error *why_not);
    json_t *(*status)(
        void *context); /* a fedagg.v1.Status, through fa_message_to_json; NULL if memory runs out */
    void (*write_metrics)(void *context, FILE *out);
    void *context;
} fa_http_source;

typedef struct fa_http fa_http;

fa_http *fa_http_create(struct event_base *loop, const char *listen, const fa_http_source *source,
                        fa_error *err);
const char *fa_http_address(const fa_http *http); /* as bound, with the real port */
void fa_http_free(fa_http *http);                 /* accepts NULL */
