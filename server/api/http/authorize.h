/* The access check that comes before every route of the HTTP port. It runs on the port's event loop. */
#pragma once

#include <event2/http.h>

#include "server/api/http/http.h"

typedef struct {
    char text[FA_RPC_MAX_BEARER + 1];
} fa_http_token;

/* Returns whether the request may go on. If it may not, it has been answered. `token` starts empty, and gets
 * the request's bearer token or password. */
bool fa_http_admit(const fa_http_options *options, struct evhttp_request *request, fa_http_token *token);
