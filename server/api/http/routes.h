/* Finds the route for an HTTP request, and sends the answer. It runs on the port's event loop. */
#pragma once

#include <event2/http.h>

#include "server/api/http/http.h"

void fa_http_answer(const fa_http_options *options, struct evhttp_request *request, const char *bearer);
