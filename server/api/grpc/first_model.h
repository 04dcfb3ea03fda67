/* Helps a topology to implement `take_first_model`, which a disk worker calls with a client's model. The
 * standalone topology has nothing else to do, so its table is here too. */
#pragma once

#include "server/api/grpc/model_upload.h"
#include "server/api/topology.h"
#include "server/base/queue.h"

extern const fa_service_topology fa_standalone_service;

/* Checks the model's values, has `store` make it version 0, and frees the upload. */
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
