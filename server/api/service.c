#include "server/api/service.h"

#include "core/clock.h"
#include "server/aggregate/privacy/account.h"
#include "server/aggregate/rules/rule.h"
#include "server/api/topology.h"
#include "server/run/options/public_options.h"
#include "server/run/secure/terms.h"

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

static Fedagg__V1__SumTerms sum_terms_of(const fa_run_options *config)
{
    const char *refusal = fa_rules_refuse_sums(&config->aggregate);
    Fedagg__V1__SumTerms terms = FEDAGG__V1__SUM_TERMS__INIT;
    terms.refusal = (char *)(refusal ? refusal : "");
    terms.reproducible = config->aggregate.reproducible;
    terms.accumulate = (Fedagg__V1__DType)config->aggregate.accumulate;
    terms.offers_deltas = config->aggregate.download_compression != FA_DOWNLOADS_WHOLE;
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
    Fedagg__V1__SecureTerms terms = fa_secure_terms_of(&request->config->aggregate);
    Fedagg__V1__SecureStatus secure = FEDAGG__V1__SECURE_STATUS__INIT;
    secure.terms = &terms;
    status.secure = request->config->aggregate.secure.on ? &secure : NULL;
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
