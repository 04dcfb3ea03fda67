#include "clients/c/answers.h"

#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "rpc/json.h"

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

/* protobuf-c copies a message only by way of its packed form. */
static void *keep_message(fa_kept *kept, const ProtobufCMessage *message)
{
    fa_kept_clear(kept);
    uint8_t *packed = malloc(protobuf_c_message_get_packed_size(message) + 1);
    if (packed) {
        size_t size = protobuf_c_message_pack(message, packed);
        kept->message = protobuf_c_message_unpack(message->descriptor, NULL, size, packed);
        free(packed);
    }
    return kept->message;
}

/* Counts come from a message that is in memory, so the product is small. */
static void *keep_array(fa_kept *kept, size_t count, size_t item_size)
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
    fa_figure *seconds = keep_array(kept, wire->n_seconds, sizeof *seconds);
    fa_figure *bytes = keep_array(kept, wire->n_bytes, sizeof *bytes);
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
    const Fedagg__V1__Receipt *wire = keep_message(&receipt->kept, &message->base);
    if (!wire) {
        return fa_fail_memory(err);
    }
    receipt->view = (fa_receipt){
        .run_id = plain(wire->run_id),
        .client = plain(wire->client),
        .round = wire->round,
        .position = wire->position,
        .weight = wire->weight,
        .payload_bytes = wire->payload_bytes,
        .repeated = wire->repeated,
    };
    if (wire->digest.len == sizeof receipt->view.digest) {
        memcpy(receipt->view.digest, wire->digest.data, wire->digest.len);
    }
    return view_cost(&receipt->kept, wire->cost, &receipt->view.cost) || discard(&receipt->kept, err);
}

bool fa_keep_refusal(fa_kept_refusal *refusal, const Fedagg__V1__Refusal *message, fa_error *err)
{
    const Fedagg__V1__Refusal *wire = keep_message(&refusal->kept, &message->base);
    if (!wire) {
        return fa_fail_memory(err);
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

static const fa_round_summary *view_round(fa_kept *kept, const Fedagg__V1__RoundSummary *wire)
{
    fa_round_summary *round = keep_array(kept, 1, sizeof *round);
    fa_figure *metrics = keep_array(kept, wire->n_metrics, sizeof *metrics);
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
    };
    return round;
}

static const fa_round_summary *const *view_history(fa_kept *kept, const Fedagg__V1__Status *wire)
{
    const fa_round_summary **history = keep_array(kept, wire->n_history, sizeof *history);
    for (size_t i = 0; history && i < wire->n_history; i++) {
        history[i] = view_round(kept, wire->history[i]);
        if (!history[i]) {
            return NULL;
        }
    }
    return history;
}

bool fa_keep_status(fa_kept_status *status, const Fedagg__V1__Status *message, fa_error *err)
{
    const Fedagg__V1__Status *wire = keep_message(&status->kept, &message->base);
    if (!wire) {
        return fa_fail_memory(err);
    }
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
        .history = view_history(&status->kept, wire),
        .history_count = wire->n_history,
    };
    return status->view.history || discard(&status->kept, err);
}

static char *json_text(const fa_kept *kept, fa_error *err)
{
    json_t *json = fa_message_to_json(kept->message);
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
    return json_text(&((const fa_kept_receipt *)receipt)->kept, err);
}

char *fa_refusal_json(const fa_refusal *refusal, fa_error *err)
{
    return json_text(&((const fa_kept_refusal *)refusal)->kept, err);
}

char *fa_status_json(const fa_status *status, fa_error *err)
{
    return json_text(&((const fa_kept_status *)status)->kept, err);
}
