/* The one check in front of the HTTP port's routes. */
#pragma once

#include <event2/http.h>

#include "server/api/http/http.h"

/* Returns whether the request may go on; if not, it has been answered. A token that came as a password is a
 * bearer token from here on. */
bool fa_http_admit(const fa_http_options *options, struct evhttp_request *request);
