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

fa_run_slot *fa_service_acquire(const fa_service *service, fa_run_query query, fa_error *err)
{
    fa_run_slot *slot = fa_run_table_acquire(service->run_table, query, err);
    if (!slot && err->code == FA_UNAVAILABLE && service->topology->is_available) {
        service->topology->is_available(service->topology_context, err); /* it may know a better reason */
    }
    return slot;
}

fa_table_command fa_service_command(const fa_service *service, const fa_call *call, fa_table_verb verb)
{
    return (fa_table_command){verb, fa_name_of("%s", fa_access_caller(&service->access, call).name),
                              service->access.all_are_admins};
}

Fedagg__V1__Heartbeat fa_slot_heartbeat(const fa_run_slot *slot)
{
    fa_run_summary progress = fa_slot_summarize(slot);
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

void fa_service_status(const fa_service *service, const fa_run_slot *slot, fa_status_user *use, void *context)
{
    const fa_run_options *config = slot->config;
    Fedagg__V1__Status status = FEDAGG__V1__STATUS__INIT;
    status.state = "empty";
    status.rounds = config->rounds;
    status.clients_per_round = config->aggregate.clients_per_round;
    status.min_clients = config->aggregate.min_clients;
    status.round_timeout_seconds = fa_seconds(config->round_timeout);
    status.server_version = FA_VERSION;
    fa_run *run = slot->run;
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
