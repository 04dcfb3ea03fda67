#include "server/service/service.h"

#include <string.h>

void fa_service_routes(fa_route routes[FA_SERVICE_ROUTES])
{
    const fa_route all[FA_SERVICE_ROUTES] = {fa_route_push, fa_route_pull, fa_route_wait, fa_route_status};
    memcpy(routes, all, sizeof all);
}

bool fa_service_check_run(const fa_service *service, const char *run_id, fa_error *err)
{
    const char *served = service->host->state.run_id.text;
    return !*run_id || strcmp(run_id, served) == 0 ||
           fa_fail(err, FA_WRONG_RUN, "this server has run %s, not run %.64s; start again from its model",
                   served, run_id);
}

Fedagg__V1__Heartbeat fa_service_heartbeat(const fa_service *service)
{
    fa_progress progress = fa_run_progress(service->run);
    Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
    heartbeat.open_round = progress.open_round;
    heartbeat.accepted = progress.accepted;
    heartbeat.clients_per_round = service->host->config->clients_per_round;
    return heartbeat;
}
