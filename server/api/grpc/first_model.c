#include "server/api/grpc/first_model.h"

bool fa_first_model_accept(fa_run_slot *slot, fa_model_upload *upload, const char *client,
                           bool (*store)(fa_run_slot *slot, const fa_model *model, fa_error *err),
                           fa_error *err)
{
    if (!fa_model_upload_check(upload, slot->config, slot->host->factory, err) ||
        !store(slot, upload->model, err)) {
        err->code = err->code == FA_IO ? FA_STORAGE_FAILED : err->code;
        return false;
    }
    fa_model_upload_clear(upload);
    fa_log(FA_LOG_INFO, "'%s' has supplied the model", client);
    return true;
}

void fa_model_request_submit(fa_queue *queue, fa_model_request *request)
{
    if (!fa_queue_push(queue, request)) {
        fa_model_request_answer(queue, request,
                                &(fa_error){FA_UNAVAILABLE, "the server is stopping, or changing its run"});
    }
}

bool fa_model_request_await(fa_queue *queue, fa_model_request *request, fa_error *err)
{
    fa_monitor_enter(&queue->worker->monitor);
    while (!request->is_answered) {
        fa_monitor_wait(&queue->worker->monitor);
    }
    fa_monitor_leave(&queue->worker->monitor);
    *err = request->outcome;
    return err->code == FA_OK;
}

void fa_model_request_answer(fa_queue *queue, fa_model_request *request, const fa_error *why_not)
{
    request->outcome = why_not ? *why_not : (fa_error){0};
    fa_monitor_set(&queue->worker->monitor, &request->is_answered);
}

void fa_model_requests_refuse(fa_queue *queue, const fa_error *why)
{
    for (fa_model_request *request; (request = fa_queue_take(queue));) {
        fa_model_request_answer(queue, request, why);
    }
}

/* ---- The standalone topology */

static bool store_locally(fa_run_slot *slot, const fa_model *model, fa_error *err)
{
    bool begun;
    return fa_run_prepare(slot, model, &begun, err);
}

static bool take_first_model(fa_run_slot *slot, fa_model_upload *upload, const char *client, fa_error *err)
{
    if (!fa_first_model_accept(slot, upload, client, store_locally, err)) {
        return false;
    }
    if (fa_slot_load(slot, err)) {
        return true;
    }
    if (slot->config == slot->host->daemon_config) {
        fa_host_fail(slot->host, err);
    } else {
        fa_slot_break(slot, err); /* a run that an admin started must not take the daemon with it */
    }
    return false;
}

const fa_service_topology fa_standalone_service = {.take_first_model = take_first_model};
