/* The server's role: from a request's headers to a route, and from a call's outcome to its trailers. */
#pragma once

#include "rpc/connection.h"
#include "rpc/health.h"

/* An endpoint with the services that it offers. */
typedef struct {
    fa_endpoint endpoint;
    const fa_rpc_server_options *options;
    fa_health health;
} fa_responder;

/* Ends the open calls that would not be admitted now. */
void fa_responder_review(fa_responder *responder);

/* Only for the endpoint of an fa_responder. */
extern const fa_endpoint_role fa_responder_role;
