#include "server/privacy/disclosure.h"

#include "core/checked.h"
#include "server/privacy/options.h"
#include "server/store/history.h"

static bool has_secrets(const fa_service *service)
{
    return fa_is_private(service->host->config) || service->has_been_private;
}

/* The metrics token is the operator's, and the ports let it in only for /metrics. */
bool fa_clearance_of(const fa_service *service, const char *bearer, fa_clearance *clearance, fa_error *err)
{
    bool is_private = has_secrets(service) && !service->access.all_are_admins;
    fa_caller caller = {.role = FA_ROLE_CLIENT};
    bool ok = !is_private || !*bearer || fa_access_bearer(&service->access, bearer, &caller, err);
    *clearance = is_private && caller.role == FA_ROLE_CLIENT ? FA_SEES_PUBLIC : FA_SEES_ALL;
    return ok;
}

bool fa_clearance_of_call(const fa_service *service, const fa_call *call, fa_clearance *clearance,
                          fa_error *err)
{
    bool sees_all = !has_secrets(service) || fa_access_caller(&service->access, call).role == FA_ROLE_ADMIN;
    *clearance = sees_all ? FA_SEES_ALL : FA_SEES_PUBLIC;
    const char *bearer = fa_call_bearer(call);
    fa_caller caller;
    return sees_all || !*bearer || fa_access_bearer(&service->access, bearer, &caller, err);
}

static Fedagg__V1__RoundSummary public_round(const Fedagg__V1__RoundSummary *whole)
{
    Fedagg__V1__RoundSummary shown = FEDAGG__V1__ROUND_SUMMARY__INIT;
    shown.redacted = true;
    shown.round = whole->round;
    shown.accepted = whole->accepted;
    shown.timed_out = whole->timed_out;
    shown.rollback_case = whole->rollback_case;
    shown.restored_version = whole->restored_version;
    shown.epsilon = whole->epsilon;
    return shown;
}

static Fedagg__V1__Status public_status(const Fedagg__V1__Status *whole)
{
    Fedagg__V1__Status shown = FEDAGG__V1__STATUS__INIT;
    shown.redacted = true;
    shown.run_id = whole->run_id;
    shown.server_version = whole->server_version;
    shown.state = whole->state;
    shown.paused = whole->paused;
    shown.version = whole->version;
    shown.open_round = whole->open_round;
    shown.rounds = whole->rounds;
    shown.accepted = whole->accepted;
    shown.clients_per_round = whole->clients_per_round;
    shown.min_clients = whole->min_clients;
    shown.round_timeout_seconds = whole->round_timeout_seconds;
    shown.tensors = whole->tensors;
    shown.model_bytes = whole->model_bytes;
    shown.n_evaluating = whole->n_evaluating;
    shown.evaluating = whole->evaluating;
    shown.privacy = whole->privacy;
    shown.n_settings = whole->n_settings;
    shown.settings = whole->settings;
    shown.sum_terms = whole->sum_terms;
    return shown;
}

typedef struct {
    fa_status_user *use;
    void *context;
} reader;

static void redact_status(void *context, const Fedagg__V1__Status *whole)
{
    const reader *to = context;
    Fedagg__V1__RoundSummary rounds[FA_RECENT_ROUNDS];
    Fedagg__V1__RoundSummary *history[FA_RECENT_ROUNDS];
    Fedagg__V1__Status shown = public_status(whole);
    shown.history = history;
    shown.n_history = fa_min(whole->n_history, FA_RECENT_ROUNDS);
    for (size_t i = 0; i < shown.n_history; i++) {
        rounds[i] = public_round(whole->history[i]);
        history[i] = &rounds[i];
    }
    to->use(to->context, &shown);
}

void fa_disclose_status(const fa_service *service, fa_clearance clearance, fa_status_user *use, void *context)
{
    if (clearance == FA_SEES_ALL) {
        fa_service_status(service, use, context);
    } else {
        fa_service_status(service, redact_status, &(reader){use, context});
    }
}

bool fa_disclose_row(fa_call *call, fa_clearance clearance, const Fedagg__V1__HistoryResponse *row)
{
    if (clearance == FA_SEES_ALL) {
        fa_call_send(call, &row->base);
        return true;
    }
    if (row->row_case != FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND) {
        return false;
    }
    Fedagg__V1__RoundSummary round = public_round(row->round);
    Fedagg__V1__HistoryResponse shown = FEDAGG__V1__HISTORY_RESPONSE__INIT;
    shown.row_case = FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND;
    shown.round = &round;
    fa_call_send(call, &shown.base);
    return true;
}
