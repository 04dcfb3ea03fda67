#include "clients/c/answers.h"

#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "rpc/json.h"
#include "rpc/message.h"

struct fa_kept_array {
    struct fa_kept_array *next;
    uint64_t items[];
};

void fa_kept_clear(fa_kept *kept)
{
    if (kept->message) {
        protobuf_c_message_free_unpacked(kept->message, NULL);
    }
    while (kept->arrays) {
        struct fa_kept_array *next = kept->arrays->next;
        free(kept->arrays);
        kept->arrays = next;
    }
    kept->message = NULL;
}

void *fa_keep_message(fa_kept *kept, const ProtobufCMessage *message, fa_error *err)
{
    fa_kept_clear(kept);
    kept->message = fa_message_copy(message, err);
    return kept->message;
}

/* Counts come from a message that is in memory, so the product is small. */
void *fa_keep_array(fa_kept *kept, size_t count, size_t item_size)
{
    struct fa_kept_array *array = malloc(sizeof *array + count * item_size);
    if (!array) {
        return NULL;
    }
    array->next = kept->arrays;
    kept->arrays = array;
    return array->items;
}

static bool discard(fa_kept *kept, fa_error *err)
{
    fa_kept_clear(kept);
    return fa_fail_memory(err);
}

static const char *plain(char *text)
{
    if (*text) { /* an empty string is protobuf-c's own constant */
        fa_text_scrub(text);
    }
    return text;
}

static const char *const *plain_list(char **texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        plain(texts[i]);
    }
    return (const char *const *)texts;
}

static bool view_cost(fa_kept *kept, const Fedagg__V1__Cost *wire, fa_cost *cost)
{
    if (!wire) {
        return true;
    }
    fa_figure *seconds = fa_keep_array(kept, wire->n_seconds, sizeof *seconds);
    fa_figure *bytes = fa_keep_array(kept, wire->n_bytes, sizeof *bytes);
    if (!seconds || !bytes) {
        return false;
    }
    for (size_t i = 0; i < wire->n_seconds; i++) {
        seconds[i] = (fa_figure){plain(wire->seconds[i]->key), wire->seconds[i]->value};
    }
    for (size_t i = 0; i < wire->n_bytes; i++) {
        bytes[i] = (fa_figure){plain(wire->bytes[i]->key), (double)wire->bytes[i]->value};
    }
    *cost = (fa_cost){seconds, wire->n_seconds, bytes, wire->n_bytes};
    return true;
}

bool fa_keep_receipt(fa_kept_receipt *receipt, const Fedagg__V1__Receipt *message, fa_error *err)
{
    const Fedagg__V1__Receipt *wire = fa_keep_message(&receipt->kept, &message->base, err);
    if (!wire) {
        return false;
    }
    receipt->view = (fa_receipt){
        .run_id = plain(wire->run_id),
        .client = plain(wire->client),
        .round = wire->round,
        .position = wire->position,
        .weight = wire->weight,
        .payload_bytes = wire->payload_bytes,
        .repeated = wire->repeated,
        .staleness = wire->staleness,
    };
    if (wire->digest.len == sizeof receipt->view.digest) {
        memcpy(receipt->view.digest, wire->digest.data, wire->digest.len);
    }
    return view_cost(&receipt->kept, wire->cost, &receipt->view.cost) || discard(&receipt->kept, err);
}

bool fa_keep_refusal(fa_kept_refusal *refusal, const Fedagg__V1__Refusal *message, fa_error *err)
{
    const Fedagg__V1__Refusal *wire = fa_keep_message(&refusal->kept, &message->base, err);
    if (!wire) {
        return false;
    }
    fa_code code = fa_code_from_name(wire->reason, FA_INVALID);
    refusal->view = (fa_refusal){
        .code = code == FA_OK ? FA_INVALID : code,
        .reason = plain(wire->reason),
        .message = plain(wire->message),
        .tensor = plain(wire->tensor),
        .open_round = wire->open_round,
        .retry_after_ms = wire->retry_after_ms,
    };
    return view_cost(&refusal->kept, wire->cost, &refusal->view.cost) || discard(&refusal->kept, err);
}

static const fa_group_summary *const *view_groups(fa_kept *kept, Fedagg__V1__GroupSummary *const *wire,
                                                  size_t count)
{
    fa_group_summary *rows = fa_keep_array(kept, count, sizeof *rows);
    const fa_group_summary **groups = rows ? fa_keep_array(kept, count, sizeof *groups) : NULL;
    for (size_t i = 0; groups && i < count; i++) {
        rows[i] = (fa_group_summary){
            .number = wire[i]->number,
            .phase = plain(wire[i]->phase),
            .attempts = wire[i]->attempts,
            .sites = wire[i]->sites,
            .threshold = wire[i]->threshold,
            .answered = wire[i]->answered,
            .dropped = plain_list(wire[i]->dropped, wire[i]->n_dropped),
            .dropped_listed = wire[i]->n_dropped,
            .dropouts = wire[i]->dropouts,
            .reason = plain(wire[i]->reason),
        };
        groups[i] = &rows[i];
    }
    return groups;
}

const fa_round_summary *fa_view_round(fa_kept *kept, const Fedagg__V1__RoundSummary *wire)
{
    fa_round_summary *round = fa_keep_array(kept, 1, sizeof *round);
    fa_figure *metrics = fa_keep_array(kept, wire->n_metrics, sizeof *metrics);
    if (!round || !metrics) {
        return NULL;
    }
    for (size_t i = 0; i < wire->n_metrics; i++) {
        metrics[i] = (fa_figure){plain(wire->metrics[i]->key), wire->metrics[i]->value};
    }
    *round = (fa_round_summary){
        .round = wire->round,
        .accepted = wire->accepted,
        .abstained = wire->abstained,
        .weight = wire->weight,
        .seconds = wire->seconds,
        .payload_bytes = wire->payload_bytes,
        .timed_out = wire->timed_out,
        .metrics = metrics,
        .metric_count = wire->n_metrics,
        .missing = plain_list(wire->missing, wire->n_missing),
        .missing_listed = wire->n_missing,
        .missing_count = wire->missing_count,
        .left_out = plain_list(wire->left_out, wire->n_left_out),
        .left_out_listed = wire->n_left_out,
        .left_out_count = wire->left_out_count,
        .mean_staleness = wire->mean_staleness,
        .max_staleness = wire->max_staleness,
        .selected = wire->selected,
        .refused = wire->refused,
        .abandoned = wire->abandoned,
        .closed_by_admin = wire->closed_by_admin,
        .rolled_back = wire->rollback_case != FEDAGG__V1__ROUND_SUMMARY__ROLLBACK__NOT_SET,
        .restored_version = wire->restored_version,
        .discarded = wire->discarded,
        .upstream = plain(wire->upstream),
        .groups = view_groups(kept, wire->groups, wire->n_groups),
        .group_count = wire->n_groups,
        .truncated = wire->truncation_case != FEDAGG__V1__ROUND_SUMMARY__TRUNCATION__NOT_SET,
        .truncation_error = wire->truncation_error,
    };
    for (size_t i = 0; i < wire->n_discarded_sums; i++) {
        round->resent += wire->discarded_sums[i]->updates;
    }
    return round->groups ? round : NULL;
}

const fa_evaluation_summary *fa_view_evaluation(fa_kept *kept, const Fedagg__V1__EvaluationSummary *wire)
{
    fa_evaluation_summary *evaluation = fa_keep_array(kept, 1, sizeof *evaluation);
    fa_figure *metrics = fa_keep_array(kept, wire->n_metrics, sizeof *metrics);
    if (!evaluation || !metrics) {
        return NULL;
    }
    for (size_t i = 0; i < wire->n_metrics; i++) {
        metrics[i] = (fa_figure){plain(wire->metrics[i]->key), wire->metrics[i]->value};
    }
    *evaluation = (fa_evaluation_summary){
        .version = wire->version,
        .clients = wire->clients,
        .weight = wire->weight,
        .timed_out = wire->timed_out,
        .best = wire->best,
        .metrics = metrics,
        .metric_count = wire->n_metrics,
    };
    return evaluation;
}

const fa_client_record *fa_view_client(fa_kept *kept, const Fedagg__V1__ClientRecord *wire, bool evaluated)
{
    fa_client_record *record = fa_keep_array(kept, 1, sizeof *record);
    fa_figure *metrics = fa_keep_array(kept, wire->n_metrics, sizeof *metrics);
    if (!record || !metrics) {
        return NULL;
    }
    for (size_t i = 0; i < wire->n_metrics; i++) {
        metrics[i] = (fa_figure){plain(wire->metrics[i]->key), wire->metrics[i]->value};
    }
    *record = (fa_client_record){
        .evaluated = evaluated,
        .version = wire->version,
        .client = plain(wire->client),
        .weight = wire->weight,
        .payload_bytes = wire->payload_bytes,
        .metrics = metrics,
        .metric_count = wire->n_metrics,
        .staleness = wire->staleness,
    };
    return record;
}

static const fa_evaluation_summary *const *view_evaluations(fa_kept *kept, const Fedagg__V1__Status *wire)
{
    const fa_evaluation_summary **evaluations = fa_keep_array(kept, wire->n_evaluations, sizeof *evaluations);
    for (size_t i = 0; evaluations && i < wire->n_evaluations; i++) {
        evaluations[i] = fa_view_evaluation(kept, wire->evaluations[i]);
        if (!evaluations[i]) {
            return NULL;
        }
    }
    return evaluations;
}

static const fa_round_summary *const *view_history(fa_kept *kept, const Fedagg__V1__Status *wire)
{
    const fa_round_summary **history = fa_keep_array(kept, wire->n_history, sizeof *history);
    for (size_t i = 0; history && i < wire->n_history; i++) {
        history[i] = fa_view_round(kept, wire->history[i]);
        if (!history[i]) {
            return NULL;
        }
    }
    return history;
}

static bool view_cluster(fa_kept_status *status, const Fedagg__V1__Cluster *wire)
{
    status->view.cluster_trouble = wire ? plain(wire->trouble) : "";
    size_t count = status->view.replica_count = wire ? wire->n_replicas : 0;
    fa_replica_status *rows = fa_keep_array(&status->kept, count, sizeof *rows);
    const fa_replica_status **replicas = rows ? fa_keep_array(&status->kept, count, sizeof *replicas) : NULL;
    for (size_t i = 0; replicas && i < count; i++) {
        const Fedagg__V1__Replica *replica = wire->replicas[i];
        rows[i] = (fa_replica_status){plain(replica->address), replica->leader, replica->draining,
                                      replica->answering,      replica->away,   replica->updates};
        replicas[i] = &rows[i];
    }
    status->view.replicas = replicas;
    return replicas != NULL;
}

static bool view_secure(fa_kept_status *status, const Fedagg__V1__SecureStatus *wire)
{
    if (!wire) {
        return true;
    }
    status->view.is_secure = true;
    status->view.ready_sites = wire->ready;
    status->view.groups = view_groups(&status->kept, wire->groups, wire->n_groups);
    status->view.group_count = wire->n_groups;
    return status->view.groups != NULL;
}

static bool view_terms(fa_kept_status *status, const Fedagg__V1__Status *wire)
{
    fa_setting *settings = fa_keep_array(&status->kept, wire->n_settings, sizeof *settings);
    for (size_t i = 0; settings && i < wire->n_settings; i++) {
        const Fedagg__V1__Status__SettingsEntry *entry = wire->settings[i];
        settings[i] = (fa_setting){plain(entry->key), FA_SETTING_TEXT, plain(entry->value)};
    }
    status->view.settings = settings;
    status->view.setting_count = wire->n_settings;
    return settings != NULL;
}

bool fa_keep_status(fa_kept_status *status, const Fedagg__V1__Status *message, fa_error *err)
{
    const Fedagg__V1__Status *wire = fa_keep_message(&status->kept, &message->base, err);
    if (!wire) {
        return false;
    }
    static const Fedagg__V1__Upstream none = FEDAGG__V1__UPSTREAM__INIT;
    const Fedagg__V1__Upstream *upstream = wire->upstream ? wire->upstream : &none;
    status->view = (fa_status){
        .run_id = plain(wire->run_id),
        .server_version = plain(wire->server_version),
        .state = plain(wire->state),
        .version = wire->version,
        .open_round = wire->open_round,
        .rounds = wire->rounds,
        .tensors = wire->tensors,
        .model_bytes = wire->model_bytes,
        .accepted = wire->accepted,
        .clients_per_round = wire->clients_per_round,
        .min_clients = wire->min_clients,
        .round_seconds = wire->round_seconds,
        .round_timeout_seconds = wire->round_timeout_seconds,
        .awaited = plain_list(wire->awaited, wire->n_awaited),
        .awaited_listed = wire->n_awaited,
        .awaited_count = wire->awaited_count,
        .paused = wire->paused,
        .blocked = plain_list(wire->blocked, wire->n_blocked),
        .blocked_listed = wire->n_blocked,
        .blocked_count = wire->blocked_count,
        .history = view_history(&status->kept, wire),
        .history_count = wire->n_history,
        .evaluations = view_evaluations(&status->kept, wire),
        .evaluation_count = wire->n_evaluations,
        .evaluating = wire->evaluating,
        .evaluating_count = wire->n_evaluating,
        .has_best_version = wire->best_case == FEDAGG__V1__STATUS__BEST_BEST_VERSION,
        .best_version = wire->best_version,
        .stopped_early = wire->stopped_early,
        .selected = wire->selected,
        .refused = wire->refused,
        .abandoned = wire->abandoned,
        .outstanding = wire->outstanding,
        .parent = plain(upstream->parent),
        .name_at_parent = plain(upstream->name),
        .parent_state = plain(upstream->state),
        .parent_trouble = plain(upstream->trouble),
        .others_hidden = wire->others_hidden,
    };
    return (status->view.history && status->view.evaluations && view_cluster(status, wire->cluster) &&
            view_secure(status, wire->secure) && view_terms(status, wire)) ||
           discard(&status->kept, err);
}

/* Text is the operator's data, such as a prompt, so it keeps its line breaks. */
static fa_setting view_setting(const char *name, const Fedagg__V1__Setting *wire)
{
    switch (wire ? wire->value_case : FEDAGG__V1__SETTING__VALUE__NOT_SET) {
    case FEDAGG__V1__SETTING__VALUE_INTEGER:
        return (fa_setting){name, FA_SETTING_INTEGER, "", wire->integer, (double)wire->integer};
    case FEDAGG__V1__SETTING__VALUE_NUMBER:
        return (fa_setting){name, FA_SETTING_NUMBER, "", .number = wire->number};
    case FEDAGG__V1__SETTING__VALUE_FLAG:
        return (fa_setting){name, FA_SETTING_FLAG, "", .flag = wire->flag};
    case FEDAGG__V1__SETTING__VALUE_TEXT:
        return (fa_setting){name, FA_SETTING_TEXT, wire->text};
    default:
        return (fa_setting){name, FA_SETTING_TEXT, ""};
    }
}

bool fa_keep_task(fa_kept_task *task, const Fedagg__V1__Task *message, fa_error *err)
{
    const Fedagg__V1__Task *wire = fa_keep_message(&task->kept, &message->base, err);
    fa_setting *config = wire ? fa_keep_array(&task->kept, wire->n_config, sizeof *config) : NULL;
    if (!config) {
        return discard(&task->kept, err);
    }
    for (size_t i = 0; i < wire->n_config; i++) {
        config[i] = view_setting(plain(wire->config[i]->key), wire->config[i]->value);
    }
    task->view = (fa_task){
        .round = wire->round,
        .version = wire->base_version,
        .rounds = wire->rounds,
        .config = config,
        .config_count = wire->n_config,
    };
    return true;
}

char *fa_json_line(json_t *json, fa_error *err)
{
    /* Enough digits for any whole weight, and few enough that 0.3 reads as 0.3. */
    char *text = json ? json_dumps(json, JSON_REAL_PRECISION(16)) : NULL;
    json_decref(json);
    if (!text) {
        fa_fail_memory(err);
    }
    return text;
}

char *fa_receipt_json(const fa_receipt *receipt, fa_error *err)
{
    return fa_json_line(fa_message_to_json(((const fa_kept_receipt *)receipt)->kept.message), err);
}

char *fa_refusal_json(const fa_refusal *refusal, fa_error *err)
{
    return fa_json_line(fa_message_to_json(((const fa_kept_refusal *)refusal)->kept.message), err);
}

char *fa_status_json(const fa_status *status, fa_error *err)
{
    return fa_json_line(fa_message_to_json(((const fa_kept_status *)status)->kept.message), err);
}
