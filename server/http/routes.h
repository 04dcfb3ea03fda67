/* What the HTTP port answers. */
#pragma once

#include <event2/http.h>

#include "server/http/http.h"

void fa_http_answer(const fa_http_source *source, struct evhttp_request *request);
