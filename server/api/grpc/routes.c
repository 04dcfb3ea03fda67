#include "server/api/grpc/routes.h"

#include <stdlib.h>
#include <string.h>

#include "server/api/topology.h"

static const fa_route *const own_routes[] = {
    &fa_route_push,        &fa_route_pull,      &fa_route_wait,       &fa_route_status,
    &fa_route_initialize,  &fa_route_report,    &fa_route_history,    &fa_route_await_close,
    &fa_route_read_update, &fa_route_publish,   &fa_route_turn,       &fa_route_release,
    &fa_route_await_run,   &fa_route_start_run, &fa_route_list_runs,  &fa_route_stop_run,
    &fa_route_delete_run,  &fa_route_control,   &fa_route_read_audit, &fa_route_secure_step};

fa_route *fa_service_routes(const fa_service *service, size_t *count, fa_error *err)
{
    const fa_route *const *more = service->topology->routes;
    *count = FA_COUNT(own_routes);
    for (size_t i = 0; more && more[i]; i++) {
        ++*count;
    }
    fa_route *routes = calloc(*count, sizeof *routes);
    if (!routes) {
        fa_fail_memory(err);
        return NULL;
    }
    for (size_t i = 0; i < *count; i++) {
        routes[i] = i < FA_COUNT(own_routes) ? *own_routes[i] : *more[i - FA_COUNT(own_routes)];
    }
    return routes;
}

static bool is_among(const fa_route *const *routes, const char *path)
{
    while (routes && *routes && strcmp((*routes)->method->path, path) != 0) {
        routes++;
    }
    return routes && *routes;
}

bool fa_service_admit(void *service, const fa_call *call, const char *path, fa_error *err)
{
    const fa_service *self = service;
    bool admitted = is_among(self->topology->routes, path) ? self->topology->admit(self, call, err)
                                                           : fa_access_admit(&self->access, call, path, err);
    if (!admitted) {
        fa_log_limited(FA_LOG_WARNING, "refused %s from %s: %s", path, fa_call_peer(call), err->message);
    }
    return admitted;
}
