/* Keeps calls away from a run while it is replaced. A caller counts itself in and then looks whether the door
 * is closed; the main thread closes it and then looks at the count. So one of them always sees the other. */
#include "core/clock.h"
#include "server/api/grpc/topology.h"

/* For calls to end by themselves. The clients of those that are cut off go on where they were. */
#define GRACE (200 * FA_MILLISECOND)

bool fa_service_enter(fa_service *service, fa_error *err)
{
    service->callers++;
    if (service->is_closed) {
        fa_service_leave(service);
        const fa_service_topology *topology = service->topology;
        return (!topology->is_available || topology->is_available(service->topology_context, err)) &&
               fa_fail(err, FA_UNAVAILABLE, "the server is changing its run");
    }
    return true;
}

void fa_service_leave(fa_service *service)
{
    service->callers--;
}

void fa_service_close(fa_service *service)
{
    service->is_closed = true;
    fa_host_announce(service->host);
    for (uint64_t deadline = fa_now() + GRACE; service->callers > 0;) {
        if (fa_now() >= deadline) {
            service->is_evicting = true;
            fa_signal_raise(&service->evicted);
        }
        nanosleep(&(struct timespec){.tv_nsec = FA_MILLISECOND}, NULL);
    }
    service->is_evicting = false;
}

void fa_service_drop_run(fa_service *service)
{
    fa_run_free(atomic_exchange(&service->run, NULL));
    service->has_founder = service->has_rival = service->is_broken = false;
}

void fa_service_reopen(fa_service *service)
{
    service->is_closed = false;
}
