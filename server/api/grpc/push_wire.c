#include "server/api/grpc/push_wire.h"

#include <string.h>

#include "server/aggregate/fold/partial.h"
#include "server/round/metric_map.h"
#include "server/run/activity.h"

enum {
    RETRY_AFTER_MS = 1000
};

static bool read_masked(const Fedagg__V1__MaskedUpdate *masked, fa_update_meta *meta, fa_error *err)
{
    if (!masked) {
        return true;
    }
    meta->attempt = masked->attempt;
    meta->check_word = masked->check_word;
    return (meta->attempt != 0 && meta->weight != 0 && meta->relayed == 0) ||
           fa_fail(err, FA_MALFORMED,
                   "a masked update needs its group's attempt and a weight, and cannot be a partial sum");
}

fa_staged_update *fa_push_read_meta(const fa_run_slot *slot, const Fedagg__V1__PushHeader *header,
                                    fa_error *err)
{
    fa_run *run = fa_slot_find_run(slot, header->run_id, err);
    if (!run) {
        return NULL;
    }
    if (header->weighting_case != FEDAGG__V1__PUSH_HEADER__WEIGHTING_WEIGHT) {
        fa_fail(err, FA_BAD_WEIGHT, "the update has no weight; give one, such as the number of examples");
        return NULL;
    }
    fa_metric metrics[FA_MAX_METRICS];
    if (!fa_metric_map_read(header->metrics, header->n_metrics, metrics, err)) {
        return NULL;
    }
    fa_update_meta meta = {.client = header->client,
                           .round = header->round,
                           .has_base = header->base_case == FEDAGG__V1__PUSH_HEADER__BASE_BASE_VERSION,
                           .base_version = header->base_version,
                           .weight = header->weight,
                           .metrics = metrics,
                           .metric_count = header->n_metrics};
    if (!fa_partial_read(header->partial_sum, &meta, metrics, err) ||
        !read_masked(header->masked, &meta, err)) {
        return NULL;
    }
    return fa_update_create(fa_run_schema(run), fa_run_staging(run), &meta, header->delta, err);
}

bool fa_push_read_digest(ProtobufCBinaryData bytes, fa_digest *digest, fa_error *err)
{
    if (bytes.len != sizeof digest->bytes) {
        return fa_fail(err, FA_MALFORMED, "expected a digest of %zu bytes, got %zu", sizeof digest->bytes,
                       bytes.len);
    }
    memcpy(digest->bytes, bytes.data, bytes.len);
    return true;
}

bool fa_push_read_id(const Fedagg__V1__PushHeader *header, fa_upload_id *id, fa_error *err)
{
    if (header->upload_id.len > sizeof id->bytes) {
        return fa_fail(err, FA_MALFORMED, "expected an upload_id of at most %zu bytes, got %zu",
                       sizeof id->bytes, header->upload_id.len);
    }
    id->size = header->upload_id.len;
    if (id->size > 0) {
        memcpy(id->bytes, header->upload_id.data, id->size);
    }
    return true;
}

void fa_push_send_admission(const fa_exchange *exchange, const fa_update_meta *meta, uint64_t offset)
{
    Fedagg__V1__Admission admission = FEDAGG__V1__ADMISSION__INIT;
    admission.round = meta->round;
    admission.payload_bytes = meta->payload_bytes;
    admission.offset = offset;
    fa_call_send_part(exchange->call, FEDAGG__V1__PUSH_RESPONSE__ANSWER_ADMISSION, &admission.base);
}

/* `cost` is the answer's field for it. */
static void send_answer(fa_exchange *exchange, const Fedagg__V1__PushResponse *response,
                        Fedagg__V1__Cost **cost)
{
    if (exchange->call) {
        fa_cost_report report;
        fa_exchange_charge(exchange);
        fa_request_report(exchange->request, &report);
        *cost = &report.message;
        fa_call_send(exchange->call, &response->base);
        *cost = NULL;
    }
    fa_exchange_finish(exchange, NULL);
}

void fa_push_send_receipt(fa_exchange *exchange, const fa_update_meta *meta, uint64_t position, bool repeated,
                          bool durable)
{
    Fedagg__V1__Receipt receipt = FEDAGG__V1__RECEIPT__INIT;
    receipt.run_id = exchange->slot->state.run_id.text;
    receipt.round = meta->round;
    receipt.staleness = meta->staleness;
    receipt.client = (char *)meta->client;
    receipt.weight = meta->weight;
    receipt.digest = fa_digest_as_bytes(&meta->digest);
    receipt.position = position;
    receipt.payload_bytes = meta->payload_bytes;
    receipt.repeated = repeated;
    receipt.durable = durable;
    Fedagg__V1__PushResponse response = FEDAGG__V1__PUSH_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__PUSH_RESPONSE__ANSWER_RECEIPT;
    response.receipt = &receipt;
    if (!repeated && strcmp(exchange->type->name, "Push") == 0) { /* an admin's result is no update */
        fa_exchange_charge(exchange);
        fa_activity_note_receipt(exchange->slot->activity, meta, exchange->request);
    }
    exchange->outcome = FA_OK; /* it counts, even if the client has gone */
    send_answer(exchange, &response, &receipt.cost);
}

static bool is_passing(fa_code code)
{
    return code == FA_BUSY || code == FA_STORAGE_FAILED || code == FA_NO_MEMORY || code == FA_PAUSED ||
           code == FA_UNAVAILABLE;
}

void fa_push_send_refusal(fa_exchange *exchange, const char *client, const char *tensor, const fa_error *why)
{
    fa_log_limited(why->code == FA_BUSY || why->code == FA_PAUSED ? FA_LOG_INFO : FA_LOG_WARNING,
                   "refused an update from '%.128s' (%s): %s", client, fa_code_name(why->code), why->message);
    if (why->code == FA_BUSY || why->code == FA_STORAGE_FAILED) {
        fa_run_want_room(exchange->slot->run);
    }
    if (exchange->slot->run) {
        fa_run_note_refusal(exchange->slot->run, client, why->code);
    }
    fa_activity_note_refusal(exchange->slot->activity, client, why);
    Fedagg__V1__Refusal refusal = FEDAGG__V1__REFUSAL__INIT;
    refusal.reason = (char *)fa_code_name(why->code);
    refusal.message = (char *)why->message;
    refusal.open_round = fa_slot_summarize(exchange->slot).open_round;
    refusal.retry_after_ms = is_passing(why->code) ? RETRY_AFTER_MS : 0;
    if (tensor && strlen(tensor) <= FA_MAX_TENSOR_NAME) {
        refusal.tensor = (char *)tensor;
    }
    Fedagg__V1__PushResponse response = FEDAGG__V1__PUSH_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__PUSH_RESPONSE__ANSWER_REFUSAL;
    response.refusal = &refusal;
    exchange->outcome = why->code;
    send_answer(exchange, &response, &refusal.cost);
}
