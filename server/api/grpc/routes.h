/* The calls of the fedagg.v1.Aggregator service. Each call, or small family of calls, has its own file in
 * this folder, and is built on exchange.h. To add one, declare its route here and list it in routes.c. */
#pragma once

#include "rpc/server.h"
#include "server/api/service.h"

/* Returns these routes and the topology's in one array, which the caller frees. */
fa_route *fa_service_routes(const fa_service *service, size_t *count, fa_error *err);

/* Decides who may make which call. The gRPC server calls it on its event loops. */
bool fa_service_admit(void *service, const fa_call *call, const char *path, fa_error *err);

extern const fa_route fa_route_push, fa_route_pull, fa_route_wait, fa_route_status, fa_route_initialize,
    fa_route_report, fa_route_history, fa_route_await_close, fa_route_read_update, fa_route_publish,
    fa_route_turn, fa_route_release, fa_route_await_run, fa_route_start_run, fa_route_list_runs,
    fa_route_stop_run, fa_route_delete_run, fa_route_control, fa_route_read_audit, fa_route_secure_step;
