/* What the HTTP port answers. */
#pragma once

#include <event2/http.h>

#include "server/api/http/http.h"

/* The source's context must begin with the fa_service. */
void fa_http_answer(const fa_http_source *source, struct evhttp_request *request);
