/* The standard health service, grpc.health.v1. Each loop has its own state, so it needs no lock. */
#pragma once

#include <sys/queue.h>

#include "rpc/server.h"

/* With `options` set and the rest zero, it is ready. */
typedef struct {
    const fa_rpc_server_options *options; /* whose routes say which services there are */
    bool stopping;
    LIST_HEAD(, fa_health_call) watchers;
} fa_health;

extern const fa_route fa_health_routes[2]; /* their service is an fa_health */

/* From now on the answer is NOT_SERVING. Watchers are told, and their calls end. */
void fa_health_stop(fa_health *health);
