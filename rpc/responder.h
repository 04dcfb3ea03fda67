/* The server's role in a connection. It finds the route from a request's headers, and turns a call's outcome
 * into trailers. Each event loop owns one responder, and no other thread uses it. */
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
