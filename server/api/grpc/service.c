#include "server/api/grpc/service.h"

#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "server/aggregate/privacy/account.h"
#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/topology.h"
#include "server/run/options/public_options.h"

static const fa_route *const own_routes[] = {
    &fa_route_push,        &fa_route_pull,      &fa_route_wait,      &fa_route_status,
    &fa_route_initialize,  &fa_route_report,    &fa_route_history,   &fa_route_await_close,
    &fa_route_read_update, &fa_route_publish,   &fa_route_turn,      &fa_route_release,
    &fa_route_await_run,   &fa_route_start_run, &fa_route_list_runs, &fa_route_stop_run,
    &fa_route_delete_run,  &fa_route_control,   &fa_route_read_audit};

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

bool fa_service_start_run(fa_service *service, fa_error *err)
{
    fa_run *run = fa_run_load(service->host, err);
    if (!run || !fa_run_start(run, err)) {
        fa_run_free(run);
        return false;
    }
    service->run = run;
    fa_host_announce(service->host);
    return true;
}

void fa_service_break(fa_service *service, const fa_error *why)
{
    fa_log(FA_LOG_ERROR, "the run cannot be opened: %s; mend that and restart, or use `fedagg run stop`",
           why->message);
    service->breakage = *why;
    service->is_broken = true;
}

fa_run *fa_service_run(const fa_service *service, const char *run_id, fa_error *err)
{
    if (service->is_broken) {
        fa_fail(err, FA_UNAVAILABLE, "the server cannot open its run; its log says why");
        return NULL;
    }
    fa_run *run = service->run;
    if (!run && *run_id && service->topology->run_not_loaded) {
        fa_fail(err, FA_UNAVAILABLE, "%s", service->topology->run_not_loaded);
        return NULL;
    }
    const fa_state *state = &service->host->state;
    const char *served = run || (state->is_id_promised && !service->is_vacant) ? state->run_id.text : "";
    if (*run_id && strcmp(run_id, served) != 0) {
        fa_fail(err, FA_WRONG_RUN, "this server has %s%s, not run %.64s; start again from its model",
                *served ? "run " : "a new run", served, run_id);
        return NULL;
    }
    if (!run) {
        fa_fail(err, FA_NO_MODEL, "%s",
                service->is_vacant
                    ? "the server has no run; an admin can start one with `fedagg run start`"
                    : "the server has no model yet; a client must supply one, or start it with --model");
    }
    return run;
}

fa_run_summary fa_service_progress(const fa_service *service)
{
    fa_run *run = service->run;
    const fa_run_options *config = service->host->config;
    return run ? fa_run_summarize(run)
               : (fa_run_summary){.rounds = config->rounds,
                                  .clients_per_round = config->aggregate.clients_per_round};
}

Fedagg__V1__Heartbeat fa_service_heartbeat(const fa_service *service)
{
    fa_run_summary progress = fa_service_progress(service);
    Fedagg__V1__Heartbeat heartbeat = FEDAGG__V1__HEARTBEAT__INIT;
    heartbeat.open_round = progress.open_round;
    heartbeat.accepted = progress.accepted;
    heartbeat.clients_per_round = progress.clients_per_round;
    return heartbeat;
}

static Fedagg__V1__SumTerms sum_terms_of(const fa_run_options *config)
{
    const char *refusal = fa_rules_refuse_sums(&config->aggregate);
    Fedagg__V1__SumTerms terms = FEDAGG__V1__SUM_TERMS__INIT;
    terms.refusal = (char *)(refusal ? refusal : "");
    terms.reproducible = config->aggregate.reproducible;
    terms.accumulate = (Fedagg__V1__DType)config->aggregate.accumulate;
    return terms;
}

typedef struct {
    const fa_run_options *config;
    fa_run *run; /* or NULL */
    fa_status_user *use;
    void *context;
} status_request;

static void add_run_status(void *context, const Fedagg__V1__Status *start)
{
    const status_request *request = context;
    if (request->run) {
        fa_run_status(request->run, start, request->use, request->context);
        return;
    }
    Fedagg__V1__Status status = *start;
    fa_account unspent;
    fa_account_init(&unspent, &request->config->aggregate.privacy);
    Fedagg__V1__Privacy privacy;
    status.privacy = fa_account_describe(&unspent, request->config->aggregate.clip_norm, &privacy);
    request->use(request->context, &status);
}

void fa_service_status(const fa_service *service, fa_status_user *use, void *context)
{
    const fa_run_options *config = service->host->config;
    Fedagg__V1__Status status = FEDAGG__V1__STATUS__INIT;
    status.state = "empty";
    status.rounds = config->rounds;
    status.clients_per_round = config->aggregate.clients_per_round;
    status.min_clients = config->aggregate.min_clients;
    status.round_timeout_seconds = fa_seconds(config->round_timeout);
    status.server_version = FA_VERSION;
    fa_run *run = service->run;
    Fedagg__V1__SumTerms terms = sum_terms_of(run ? fa_run_options_of(run) : config);
    status.sum_terms = &terms;
    fa_public_options configured;
    if (!run) {
        fa_public_options_describe(&configured, config);
    }
    const fa_public_options *settings = run ? fa_run_settings(run) : &configured;
    status.settings = (Fedagg__V1__Status__SettingsEntry **)settings->list;
    status.n_settings = settings->count;
    status_request request = {config, run, use, context};
    if (service->topology->extend_status) {
        service->topology->extend_status(service->topology_context, &status, add_run_status, &request);
    } else {
        add_run_status(&request, &status);
    }
}
