#include "server/api/grpc/service.h"

#include <string.h>

#include "core/clock.h"
#include "server/aggregate/privacy/account.h"
#include "server/aggregate/rules/rule.h"
#include "server/cluster/cluster.h"
#include "server/cluster/peer/export.h"
#include "server/cluster/peer/methods.h"
#include "server/relay/relay.h"
#include "server/run/options/public_options.h"
#include "server/store/erase.h"

void fa_service_routes(fa_route routes[FA_SERVICE_ROUTES])
{
    const fa_route all[FA_SERVICE_ROUTES] = {
        fa_route_push,        fa_route_pull,      fa_route_wait,       fa_route_status,
        fa_route_initialize,  fa_route_report,    fa_route_history,    fa_route_await_close,
        fa_route_read_update, fa_route_publish,   fa_route_turn,       fa_route_release,
        fa_route_await_run,   fa_route_start_run, fa_route_list_runs,  fa_route_stop_run,
        fa_route_delete_run,  fa_route_control,   fa_route_read_audit, fa_route_ping,
        fa_route_read_sum,    fa_route_read_file};
    memcpy(routes, all, sizeof all);
}

bool fa_service_admit(void *service, const fa_call *call, const char *path, fa_error *err)
{
    const fa_service *self = service;
    bool admitted = strncmp(path, FA_PEER_SERVICE, strlen(FA_PEER_SERVICE)) == 0
                        ? fa_peer_export_admit(self->host->export, fa_call_bearer(call), err)
                        : fa_access_admit(&self->access, call, path, err);
    if (!admitted) {
        fa_log_limited(FA_LOG_WARNING, "refused %s from %s: %s", path, fa_call_peer(call), err->message);
    }
    return admitted;
}

/* A relay has updates in a finished run if its parent was stopped in the middle of a round. */
static fa_run *load_run(fa_host *host, fa_error *err)
{
    fa_run *run = fa_run_load(host, err);
    fa_run_summary progress = run && host->relay ? fa_run_summarize(run) : (fa_run_summary){0};
    if (!progress.finished || progress.accepted == 0) {
        return run;
    }
    fa_run_free(run);
    if (!fa_erase_open_round(&host->state, err)) {
        fa_log(FA_LOG_WARNING, "cannot erase the run's last updates: %s", err->message);
    }
    return fa_run_load(host, err);
}

bool fa_service_start_run(fa_service *service, fa_error *err)
{
    fa_run *run = load_run(service->host, err);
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
    if (!run && *run_id && service->cluster) {
        fa_fail(err, FA_UNAVAILABLE, "this replica does not have the cluster's run yet");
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

fa_run *fa_service_run_for_peer(const fa_service *service, fa_error *err)
{
    fa_run *run = service->run;
    if (!run) {
        fa_fail(err, FA_UNAVAILABLE, "this replica has not loaded the run");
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

/* Gives the run's own if they need no change, and otherwise builds them in `room`. */
static const fa_public_options *describe_settings(const fa_service *service, fa_public_options *room)
{
    const fa_public_options *of_run = service->run ? fa_run_settings(service->run) : NULL;
    if (of_run && !service->host->relay) {
        return of_run;
    }
    if (of_run) {
        room->count = 0;
        for (size_t i = 0; i < of_run->count; i++) {
            fa_public_options_set(room, of_run->names[i].text, of_run->values[i].text);
        }
    } else {
        fa_public_options_describe(room, service->host->config);
    }
    if (service->host->relay) {
        fa_relay_amend_options(service->host->relay, room);
    }
    return room;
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
    status.cluster = service->cluster ? fa_cluster_describe(service->cluster) : NULL;
    fa_run *run = service->run;
    /* A relay's are its parent's, so only its run has them. */
    Fedagg__V1__SumTerms terms = sum_terms_of(run ? fa_run_options_of(run) : config);
    status.sum_terms = &terms;
    fa_public_options room;
    const fa_public_options *settings = describe_settings(service, &room);
    status.settings = (Fedagg__V1__Status__SettingsEntry **)settings->list;
    status.n_settings = settings->count;
    fa_relay_report report;
    status.upstream = service->host->relay ? fa_relay_describe(service->host->relay, &report) : NULL;
    if (run) {
        fa_run_status(run, &status, use, context);
    } else {
        fa_account unspent;
        fa_account_init(&unspent, &config->aggregate.privacy);
        Fedagg__V1__Privacy privacy;
        status.privacy = fa_account_describe(&unspent, config->aggregate.clip_norm, &privacy);
        use(context, &status);
    }
    fedagg__v1__cluster__free_unpacked(status.cluster, NULL);
}
