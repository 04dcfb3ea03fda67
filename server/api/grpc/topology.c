#include "server/api/grpc/topology.h"

bool fa_first_model_accept(fa_service *service, fa_model_upload *upload, const char *client,
                           bool (*store)(fa_service *service, const fa_model *model, fa_error *err),
                           fa_error *err)
{
    if (!fa_model_upload_check(upload, service->host->config, service->host->factory, err) ||
        !store(service, upload->model, err)) {
        err->code = err->code == FA_IO ? FA_STORAGE_FAILED : err->code;
        return false;
    }
    fa_model_upload_clear(upload);
    fa_log(FA_LOG_INFO, "'%s' has supplied the model", client);
    return true;
}

/* ---- The standalone topology */

static bool store_locally(fa_service *service, const fa_model *model, fa_error *err)
{
    bool begun;
    return fa_run_prepare(service->host, model, &begun, err);
}

static bool take_first_model(fa_service *service, fa_model_upload *upload, const char *client, fa_error *err)
{
    fa_host *host = service->host;
    if (!fa_first_model_accept(service, upload, client, store_locally, err)) {
        return false;
    }
    if (fa_service_start_run(service, err)) {
        return true;
    }
    if (host->config == host->daemon_config) {
        fa_host_fail(host, err);
    } else {
        fa_service_break(service, err); /* a run that an admin started must not take the daemon with it */
    }
    return false;
}

const fa_service_topology fa_standalone_service = {.take_first_model = take_first_model};
