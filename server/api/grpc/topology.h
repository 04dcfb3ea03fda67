/* What the daemon and its calls need from a topology: standalone, cluster or relay. run/topology.h is the
 * other half, which the run calls. The daemon chooses one table at its start, and nothing else asks which it
 * has.
 *
 * Each `context` is the service's `topology_context`. A topology that has a context must have the first four
 * members. The others are optional, except `take_first_model`. */
#pragma once

#include "server/api/grpc/model_upload.h"
#include "server/api/grpc/service.h"
#include "server/base/queue.h"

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

    /* An update can still be lost after its receipt, whatever --durability says. */
    bool has_provisional_receipts;
    /* Other daemons serve the same run. A connection is closed after FA_UNAVAILABLE, so that a load balancer
     * can choose one of those. */
    bool retires_connections;

    /* Whether a load balancer should send clients here. */
    bool (*is_ready)(void *context, fa_error *why_not);
    /* Asked while the slot is closed, in case the topology can give a better reason. */
    bool (*is_available)(void *context, fa_error *why_not);
    /* Adds the topology's fields, and passes the status on to `use`. */
    void (*extend_status)(void *context, Fedagg__V1__Status *status, fa_status_user *use, void *use_context);
    /* Gives the --local patterns for a first model, if they are not the daemon's own. `patterns` borrows from
     * the result, which the caller frees with json_decref. After a failure it is unchanged. */
    json_t *(*local_patterns)(void *context, fa_text_list *patterns, fa_error *err);
    /* Begins the run with a client's model, and returns once the run is served. Fails with FA_BUSY if another
     * client's model came first. It blocks, so a disk worker calls it. */
    bool (*take_first_model)(fa_run_slot *slot, fa_model_upload *upload, const char *client, fa_error *err);

    /* More calls to serve, as a list that ends with NULL. `admit` decides who may make them, in place of the
     * daemon's access control. They find their state in the service's `route_context`. */
    const fa_route *const *routes;
    bool (*admit)(const fa_service *service, const fa_call *call, fa_error *err);
};

extern const fa_service_topology fa_standalone_service;

/* For `take_first_model`. Checks the model's values, has `store` make it version 0, and frees the upload. */
bool fa_first_model_accept(fa_run_slot *slot, fa_model_upload *upload, const char *client,
                           bool (*store)(fa_run_slot *slot, const fa_model *model, fa_error *err),
                           fa_error *err);

/* A client's first model, on its way to a topology's own thread. It belongs to the thread that waits for it.
 */
typedef struct fa_model_request {
    const fa_model *model;
    bool takes_roles;
    bool is_answered;
    fa_error outcome;
    STAILQ_ENTRY(fa_model_request) link;
} fa_model_request;

/* A queue that has been closed answers the request at once, with FA_UNAVAILABLE. */
void fa_model_request_submit(fa_queue *queue, fa_model_request *request);
bool fa_model_request_await(fa_queue *queue, fa_model_request *request, fa_error *err);
/* The queue's worker calls this for a request that it has taken. `why_not` is NULL after success. */
void fa_model_request_answer(fa_queue *queue, fa_model_request *request, const fa_error *why_not);
void fa_model_requests_refuse(fa_queue *queue, const fa_error *why);
