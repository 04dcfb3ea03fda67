#include "server/api/disclosure.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "server/aggregate/privacy/options.h"
#include "server/round/metric_map.h"
#include "server/store/evaluation_log.h"
#include "server/store/history.h"

static bool has_secrets(const fa_service *service, const fa_run_slot *slot)
{
    const fa_run_options *config = slot ? slot->config : service->host->daemon_config;
    return fa_is_private(&config->aggregate.privacy) || service->host->has_been_private;
}

/* Where nobody is enrolled, any caller can take any name, so there is no site to tell from the others. */
static fa_clearance clearance_for(const fa_service *service, const fa_run_slot *slot, const fa_caller *caller)
{
    const fa_access_options *options = service->access.options;
    fa_clearance clearance = {FA_SEES_ALL};
    if (caller->role == FA_ROLE_ADMIN || caller->role == FA_ROLE_MONITOR || service->access.all_are_admins) {
        return clearance;
    }
    bool is_enrolled = fa_access_is_guarded(options);
    clearance.level = has_secrets(service, slot)               ? FA_SEES_PUBLIC
                      : is_enrolled && !options->share_records ? FA_SEES_AGGREGATES
                                                               : FA_SEES_ALL;
    if (is_enrolled) {
        memcpy(clearance.site, caller->name, sizeof clearance.site);
    }
    return clearance;
}

/* The metrics token is the operator's, and the ports let it in only for /metrics. */
bool fa_clearance_of(const fa_service *service, const fa_run_slot *slot, const char *bearer,
                     fa_clearance *clearance, fa_error *err)
{
    fa_caller caller = {.role = FA_ROLE_CLIENT};
    bool is_known = !*bearer || fa_access_bearer(&service->access, bearer, &caller, err);
    *clearance = clearance_for(service, slot, &caller);
    return is_known || clearance->level == FA_SEES_ALL;
}

bool fa_clearance_of_call(const fa_service *service, const fa_run_slot *slot, const fa_call *call,
                          fa_clearance *clearance, fa_error *err)
{
    fa_caller caller = fa_access_caller(&service->access, call);
    *clearance = clearance_for(service, slot, &caller);
    const char *bearer = fa_call_bearer(call);
    return clearance->level == FA_SEES_ALL || !*bearer ||
           fa_access_bearer(&service->access, bearer, &caller, err);
}

/* ---- A private run */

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

/* ---- Sites among each other */

static void keep_own_name(const fa_clearance *clearance, char ***names, size_t *count)
{
    size_t at = 0;
    while (at < *count && strcmp((*names)[at], clearance->site) != 0) {
        at++;
    }
    *count = at < *count;
    *names = *count > 0 ? *names + at : NULL;
}

/* Replaces the list with a copy in one allocation, which the caller frees. Without memory, the list is empty.
 */
static void keep_own_dropouts(const fa_clearance *clearance, Fedagg__V1__GroupSummary ***groups,
                              size_t *count)
{
    Fedagg__V1__GroupSummary **list = *count > 0 ? calloc(*count, sizeof *list + sizeof **list) : NULL;
    *count = list ? *count : 0;
    for (size_t i = 0; i < *count; i++) {
        list[i] = (Fedagg__V1__GroupSummary *)(list + *count) + i;
        *list[i] = *(*groups)[i];
        keep_own_name(clearance, &list[i]->dropped, &list[i]->n_dropped);
    }
    *groups = list;
}

/* An aggregate over one client is that client's own figure. */
static bool is_anothers(const fa_clearance *clearance, const char *sole_client, bool has_one_client)
{
    return (*sole_client || has_one_client) && strcmp(sole_client, clearance->site) != 0;
}

/* The metrics that only one client sent come last. Returns how many rows are before them. */
static size_t count_shared_metrics(const void *rows, size_t count, char *const *sole, size_t sole_count)
{
    while (count > 0 && sole_count > 0) {
        const fa_metric_entry *last;
        memcpy(&last, (const char *)rows + (count - 1) * sizeof last, sizeof last);
        count -= strcmp(last->key, sole[--sole_count]) == 0;
    }
    return count;
}

/* The caller frees its `groups`. */
static Fedagg__V1__RoundSummary round_for(const fa_clearance *clearance,
                                          const Fedagg__V1__RoundSummary *whole)
{
    if (clearance->level == FA_SEES_PUBLIC) {
        return public_round(whole);
    }
    Fedagg__V1__RoundSummary shown = *whole;
    keep_own_name(clearance, &shown.missing, &shown.n_missing);
    keep_own_name(clearance, &shown.left_out, &shown.n_left_out);
    keep_own_dropouts(clearance, &shown.groups, &shown.n_groups);
    shown.n_metrics =
        count_shared_metrics(whole->metrics, whole->n_metrics, whole->sole_metrics, whole->n_sole_metrics);
    shown.n_sole_metrics = 0;
    if (is_anothers(clearance, whole->sole_client, whole->accepted - whole->abstained == 1)) {
        shown.sole_client = (char *)"";
        shown.weight = 0;
        shown.n_metrics = shown.payload_bytes = shown.relayed = 0;
    }
    return shown;
}

static Fedagg__V1__EvaluationSummary evaluation_for(const fa_clearance *clearance,
                                                    const Fedagg__V1__EvaluationSummary *whole)
{
    Fedagg__V1__EvaluationSummary shown = *whole;
    shown.n_metrics =
        count_shared_metrics(whole->metrics, whole->n_metrics, whole->sole_metrics, whole->n_sole_metrics);
    shown.n_sole_metrics = 0;
    if (is_anothers(clearance, whole->sole_client, whole->clients == 1)) {
        shown.sole_client = (char *)"";
        shown.weight = 0;
        shown.n_metrics = 0;
    }
    return shown;
}

static Fedagg__V1__Status status_for(const fa_clearance *clearance, const Fedagg__V1__Status *whole)
{
    Fedagg__V1__Status shown = clearance->level == FA_SEES_PUBLIC ? public_status(whole) : *whole;
    shown.others_hidden = *clearance->site != '\0';
    keep_own_name(clearance, &shown.awaited, &shown.n_awaited);
    keep_own_name(clearance, &shown.blocked, &shown.n_blocked);
    return shown;
}

/* The caller frees its `groups`. Whether a site drops out may depend on its data, so a private run shows
 * none. */
static Fedagg__V1__SecureStatus secure_for(const fa_clearance *clearance,
                                           const Fedagg__V1__SecureStatus *whole)
{
    Fedagg__V1__SecureStatus shown = FEDAGG__V1__SECURE_STATUS__INIT;
    if (whole && clearance->level == FA_SEES_PUBLIC) {
        shown.terms = whole->terms;
    } else if (whole) {
        shown = *whole;
        keep_own_dropouts(clearance, &shown.groups, &shown.n_groups);
    }
    return shown;
}

/* ---- Answers */

typedef struct {
    const fa_clearance *clearance;
    fa_status_user *use;
    void *context;
} viewer;

static void redact_status(void *context, const Fedagg__V1__Status *whole)
{
    const viewer *to = context;
    Fedagg__V1__Status shown = status_for(to->clearance, whole);
    Fedagg__V1__SecureStatus secure = secure_for(to->clearance, whole->secure);
    shown.secure = whole->secure ? &secure : NULL;

    Fedagg__V1__RoundSummary rounds[FA_RECENT_ROUNDS];
    Fedagg__V1__RoundSummary *history[FA_RECENT_ROUNDS];
    shown.history = history;
    size_t round_count = shown.n_history = fa_min(whole->n_history, FA_RECENT_ROUNDS);
    for (size_t i = 0; i < round_count; i++) {
        rounds[i] = round_for(to->clearance, whole->history[i]);
        history[i] = &rounds[i];
    }

    Fedagg__V1__EvaluationSummary summaries[FA_RECENT_EVALUATIONS];
    Fedagg__V1__EvaluationSummary *evaluations[FA_RECENT_EVALUATIONS];
    shown.evaluations = evaluations;
    shown.n_evaluations = fa_min(shown.n_evaluations, FA_RECENT_EVALUATIONS);
    for (size_t i = 0; i < shown.n_evaluations; i++) {
        summaries[i] = evaluation_for(to->clearance, whole->evaluations[i]);
        evaluations[i] = &summaries[i];
    }
    to->use(to->context, &shown);
    free(secure.groups);
    for (size_t i = 0; i < round_count; i++) {
        free(rounds[i].groups);
    }
}

void fa_disclose_status(const fa_service *service, const fa_run_slot *slot, fa_clearance clearance,
                        fa_status_user *use, void *context)
{
    if (clearance.level == FA_SEES_ALL) {
        fa_service_status(service, slot, use, context);
    } else {
        fa_service_status(service, slot, redact_status, &(viewer){&clearance, use, context});
    }
}

static bool may_see(const fa_clearance *clearance, const Fedagg__V1__HistoryResponse *row)
{
    switch (row->row_case) {
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND:
        return true;
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION:
        return clearance->level != FA_SEES_PUBLIC;
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_TRAINED:
        return strcmp(row->trained->client, clearance->site) == 0;
    case FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATED:
        return strcmp(row->evaluated->client, clearance->site) == 0;
    default:
        return false;
    }
}

bool fa_disclose_row(fa_call *call, fa_clearance clearance, const Fedagg__V1__HistoryResponse *row)
{
    if (clearance.level == FA_SEES_ALL) {
        fa_call_send(call, &row->base);
        return true;
    }
    if (!may_see(&clearance, row)) {
        return false;
    }
    Fedagg__V1__HistoryResponse shown = *row;
    Fedagg__V1__RoundSummary round = FEDAGG__V1__ROUND_SUMMARY__INIT;
    Fedagg__V1__EvaluationSummary evaluation;
    if (row->row_case == FEDAGG__V1__HISTORY_RESPONSE__ROW_ROUND) {
        round = round_for(&clearance, row->round);
        shown.round = &round;
    } else if (row->row_case == FEDAGG__V1__HISTORY_RESPONSE__ROW_EVALUATION) {
        evaluation = evaluation_for(&clearance, row->evaluation);
        shown.evaluation = &evaluation;
    }
    fa_call_send(call, &shown.base);
    free(round.groups);
    return true;
}
