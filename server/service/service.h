/* The fedagg.v1.Aggregator service: a file for each call, on a shared base in exchange.h. */
#pragma once

#include "rpc/server.h"
#include "server/run/run.h"
#include "server/work/thread.h"

typedef struct {
    fa_host *host;
    fa_run *run;

    /* Exchanges that are alive, and when the last one ended. Status calls are not among them. */
    atomic_size_t exchanges;
    _Atomic uint64_t last_active;
} fa_service;

enum {
    FA_SERVICE_ROUTES = 4
};

void fa_service_routes(fa_route routes[FA_SERVICE_ROUTES]);

/* Fails with FA_WRONG_RUN, unless the id is empty or this run's. */
bool fa_service_check_run(const fa_service *service, const char *run_id, fa_error *err);

/* A heartbeat's fields. */
Fedagg__V1__Heartbeat fa_service_heartbeat(const fa_service *service);

extern const fa_route fa_route_push, fa_route_pull, fa_route_wait, fa_route_status;
