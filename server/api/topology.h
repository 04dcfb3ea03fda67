/* What the daemon and its calls need from a topology: standalone, cluster or relay. run/topology.h is the
 * other half, which the run calls. The daemon chooses one table at its start, and nothing else asks which it
 * has.
 *
 * Each `context` is the service's `topology_context`. A topology that has a context must have the first four
 * members. The others are optional, except `take_first_model`. */
#pragma once

#include "server/api/service.h"

struct fa_model_upload;

struct fa_service_topology {
    /* ---- Start and stop, on the main thread */

    /* The gRPC port is bound to `address`, and serves no calls yet. `tls` is NULL for plain text. */
    bool (*open)(void *context, const char *address, fa_tls *tls, fa_error *err);
    bool (*start)(void *context, fa_error *err);
    /* `stop` is called while the event loops still run, and `free` after the run has been freed. Both are
     * called even if the daemon did not get as far as `open`. */
    void (*stop)(void *context);
    void (*free)(void *context);
    /* Whether --exit-when-done must wait, although the run finished that many nanoseconds ago. */
    bool (*is_needed)(void *context, uint64_t finished_for);

    /* ---- Calls, on any thread */

    /* Other daemons serve the same run. A connection is closed after FA_UNAVAILABLE, so that a load balancer
     * can choose one of those. */
    bool retires_connections;

    /* Whether a load balancer should send clients here. */
    bool (*is_ready)(void *context, fa_error *why_not);
    /* Whether it knows how the run stands. While the slot is closed, its error may give a better reason. */
    bool (*is_available)(void *context, fa_error *why_not);
    /* Adds the topology's fields, and passes the status on to `use`. */
    void (*extend_status)(void *context, Fedagg__V1__Status *status, fa_status_user *use, void *use_context);
    /* Gives the --local patterns for a first model, if they are not the daemon's own. `patterns` borrows from
     * the result, which the caller frees with json_decref. After a failure it is unchanged. */
    json_t *(*local_patterns)(void *context, fa_text_list *patterns, fa_error *err);
    /* Begins the run with a client's model, and returns once the run is served. Fails with FA_BUSY if another
     * client's model came first. It blocks, so a disk worker calls it. */
    bool (*take_first_model)(fa_run_slot *slot, struct fa_model_upload *upload, const char *client,
                             fa_error *err);

    /* More calls to serve, as a list that ends with NULL. `admit` decides who may make them, in place of the
     * daemon's access control. They find their state in the service's `route_context`. */
    const fa_route *const *routes;
    bool (*admit)(const fa_service *service, const fa_call *call, fa_error *err);
};
