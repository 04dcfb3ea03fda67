/* An upload: the header, the server's admission, the payload with its digest, and a receipt.
 *
 * Every attempt names the same run and round, which is what lets the server count the update once. An attempt
 * that follows a whole one also puts the digest in its header, so that if only the receipt was lost, the
 * server can give it again without the payload. They also share an upload id, under which the server keeps
 * what came of a broken attempt; its admission says where the next one starts. */
#include "clients/c/push.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/exchange.h"
#include "clients/c/push_header.h"
#include "clients/c/push_roles.h"
#include "clients/c/secure/masked_push.h"
#include "clients/c/secure/state.h"
#include "core/checked.h"
#include "core/clock.h"
#include "rpc/aggregator.h"
#include "rpc/message.h"

typedef enum {
    AWAITING_ADMISSION,
    SENDING,
    AWAITING_RECEIPT,
} stage;

typedef struct {
    fa_client_call exchange;
    fa_run_id run;
    fa_tensor *chosen; /* the tensors that travel */
    fa_payload payload;
    fa_push_header header;
    fa_digest digest; /* once the payload has been read through */
    fa_digest id;
    uint64_t furthest; /* that any attempt has queued */
    uint64_t kept;     /* the most that the server has said it has */
    stage stage;
} upload;

static bool begin(fa_client_call *exchange, fa_error *err)
{
    upload *self = FA_OWNER(exchange, upload, exchange);
    if (self->payload.trouble.code != FA_OK) {
        *err = self->payload.trouble;
        return false;
    }
    fa_kept_clear(&exchange->client->refusal.kept);
    self->stage = AWAITING_ADMISSION;
    fa_call_send_push_header(exchange->call, &self->header.whole);
    self->header.whole.resume = true;
    return true;
}

static void note_digest(upload *self)
{
    self->digest = fa_payload_digest(&self->payload);
    self->header.whole.digest = fa_digest_as_bytes(&self->digest);
}

static void end_payload(upload *self)
{
    note_digest(self);
    Fedagg__V1__PushRequest request = FEDAGG__V1__PUSH_REQUEST__INIT;
    request.part_case = FEDAGG__V1__PUSH_REQUEST__PART_DIGEST;
    request.digest = self->header.whole.digest;
    fa_call_send(self->exchange.call, &request.base);
    fa_call_end(self->exchange.call);
    self->stage = AWAITING_RECEIPT;
}

static void send_more(fa_client_call *exchange)
{
    upload *self = FA_OWNER(exchange, upload, exchange);
    fa_payload *payload = &self->payload;
    if (self->stage != SENDING) {
        return;
    }
    if (payload->position > self->furthest) {
        self->furthest = payload->position;
        exchange->progressed = true;
    }
    if (payload->position < payload->size) {
        fa_client_report_progress(exchange->client, payload->position, payload->size);
    }
    fa_payload_send(payload, exchange->call);
    if (payload->trouble.code != FA_OK) {
        fa_call_cancel(exchange->call); /* the next attempt reports it */
    } else if (payload->position == payload->size) {
        end_payload(self);
    }
}

static bool on_admission(upload *self, const Fedagg__V1__Admission *admission, fa_error *err)
{
    uint64_t size = self->payload.size;
    if (self->stage != AWAITING_ADMISSION) {
        return fa_fail(err, FA_MALFORMED, "the server admitted the update twice");
    }
    if (admission->payload_bytes != size || admission->offset > size) {
        return fa_fail(err, FA_MALFORMED,
                       "the update has %" PRIu64 " bytes, but the server admitted %" PRIu64
                       " from offset %" PRIu64,
                       size, admission->payload_bytes, admission->offset);
    }
    /* The socket takes megabytes that may never arrive, so on a bad link only this shows progress. */
    if (admission->offset > self->kept) {
        self->kept = admission->offset;
        self->exchange.progressed = true;
    }
    fa_payload_seek(&self->payload, admission->offset);
    self->stage = SENDING;
    send_more(&self->exchange);
    return true;
}

static bool on_receipt(upload *self, const Fedagg__V1__Receipt *receipt, fa_error *err)
{
    fa_client *client = self->exchange.client;
    fa_digest digest = fa_payload_digest(&self->payload);
    uint64_t round = self->header.whole.round;
    if (receipt->digest.len != sizeof digest.bytes ||
        memcmp(receipt->digest.data, digest.bytes, sizeof digest.bytes) != 0 ||
        (round != 0 && receipt->round != round)) {
        return fa_fail(err, FA_MALFORMED, "the server's receipt is for a different update");
    }
    if (!fa_keep_receipt(&client->receipt, receipt, err)) {
        return false;
    }
    if (self->stage != AWAITING_RECEIPT) {
        fa_call_end(self->exchange.call);
    }
    client->pushed_round = fa_max(client->pushed_round, receipt->round);
    fa_client_report_progress(client, self->payload.size, self->payload.size);
    self->exchange.answered = true;
    return true;
}

static void allow_task_again(fa_client *client, uint64_t round, fa_code refusal)
{
    bool may_be_needed = refusal == FA_NOT_SELECTED || refusal == FA_RUN_FINISHED;
    if (may_be_needed && round > 0 && client->given_round == round) {
        client->given_round--; /* a place may come free, or the run be extended */
    }
}

bool fa_client_refuse(fa_client *client, uint64_t round, const char *reason, fa_error *err)
{
    Fedagg__V1__Refusal message = FEDAGG__V1__REFUSAL__INIT;
    message.reason = (char *)reason;
    message.message = err->message;
    if (fa_keep_refusal(&client->refusal, &message, err)) {
        client->refusal.view.code = err->code;
        allow_task_again(client, round, err->code);
    }
    return false;
}

static bool on_refusal(fa_client_call *exchange, const Fedagg__V1__Refusal *message, fa_error *err)
{
    fa_kept_refusal *refusal = &exchange->client->refusal;
    if (!fa_keep_refusal(refusal, message, err)) {
        return false;
    }
    allow_task_again(exchange->client, FA_OWNER(exchange, upload, exchange)->header.whole.round,
                     refusal->view.code);
    exchange->retry_after = refusal->view.retry_after_ms * FA_MILLISECOND;
    return fa_fail(err, refusal->view.code, "%s", refusal->view.message);
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    upload *self = FA_OWNER(exchange, upload, exchange);
    const Fedagg__V1__PushResponse *response = (const Fedagg__V1__PushResponse *)message;
    /* A wait that is heard from earns a full allowance when it breaks. */
    exchange->progressed |= response->answer_case == FEDAGG__V1__PUSH_RESPONSE__ANSWER__NOT_SET;
    if (response->paused) {
        fa_client_notify(exchange->client, &(fa_error){FA_PAUSED, "an admin has paused the run"}, "waiting");
    }
    switch (response->answer_case) {
    case FEDAGG__V1__PUSH_RESPONSE__ANSWER_ADMISSION:
        return on_admission(self, response->admission, err);
    case FEDAGG__V1__PUSH_RESPONSE__ANSWER_RECEIPT:
        return on_receipt(self, response->receipt, err);
    case FEDAGG__V1__PUSH_RESPONSE__ANSWER_REFUSAL:
        return on_refusal(exchange, response->refusal, err);
    default: /* something from a newer server */
        return true;
    }
}

/* Left to the server, the round could change between attempts, and the update would count in both. If the run
 * is over, or is not the one wanted, the push goes ahead, for the server to refuse in its own words. */
static bool find_round_and_roles(upload *self, uint64_t *round, fa_error *err)
{
    fa_client *client = self->exchange.client;
    if (*round != 0) {
        return fa_client_learn_roles(client, &self->run, NULL, err);
    }
    fa_kept_status status = {0};
    bool ok = fa_client_fetch_status(client, &status, err) &&
              fa_client_learn_roles(client, &self->run, &status.view, err);
    *round = status.view.open_round;
    fa_kept_clear(&status.kept);
    return ok;
}

/* The update is checked before any call is made, and again once it is known which tensors travel. */
static bool describe(upload *self, const fa_update *update, const fa_tensor *tensors, size_t count,
                     fa_error *err)
{
    fa_push_header_clear(&self->header);
    fa_payload_clear(&self->payload);
    return fa_payload_init(&self->payload, tensors, count, err) &&
           fa_push_header_init(&self->header, update, &self->payload, err);
}

/* Weights that were trained from an old version would set the model back if they went into the open round. */
static bool is_trained_from_pull(const fa_client *client, const fa_update *update)
{
    const char *pulled = client->pulled_run.text;
    if (update->round != 0 || update->has_base_version || update->delta || update->weight == 0 || !*pulled ||
        (update->run_id && strcmp(update->run_id, pulled) != 0)) {
        return false;
    }
    for (size_t i = 0; i < update->tensor_count; i++) {
        if (update->tensors[i].layout == FA_DENSE) {
            return true;
        }
    }
    return false;
}

static bool prepare(upload *self, const fa_update *update, fa_error *err)
{
    fa_client *client = self->exchange.client;
    bool is_from_pull = is_trained_from_pull(client, update);
    uint64_t round = is_from_pull ? client->pulled_version + 1 : update->round;
    const fa_run_id *run = is_from_pull && !*client->run.text ? &client->pulled_run : &client->run;
    if (!fa_client_require_name(client, err) ||
        !fa_run_id_set(&self->run, update->run_id ? update->run_id : run->text, err) ||
        !describe(self, update, update->tensors, update->tensor_count, err) ||
        !find_round_and_roles(self, &round, err)) {
        return false;
    }
    size_t count;
    self->chosen = fa_client_choose_tensors(client, update, &count, err);
    if (!self->chosen ||
        (count < update->tensor_count && !describe(self, update, self->chosen, count, err))) {
        return false;
    }
    self->header.whole.client = (char *)client->options.name;
    self->header.whole.run_id = self->run.text;
    self->header.whole.round = round;
    client->sent_round = fa_max(client->sent_round, round);
    return true;
}

/* An id that another process can work out is the digest of the header, with the payload's in it. */
static bool identify(upload *self, bool hash_first, fa_error *err)
{
    if (hash_first) {
        note_digest(self);
        if (!fa_message_digest(&self->header.whole.base, &self->id, err)) {
            return false;
        }
    } else {
        self->id = fa_digest_random();
    }
    self->header.whole.upload_id = fa_digest_as_bytes(&self->id);
    self->header.whole.resume = hash_first;
    return true;
}

static const fa_client_call_steps steps = {&fa_method_push, begin, on_message, .on_writable = send_more};

const fa_receipt *fa_client_push_described(fa_client *client, const Fedagg__V1__PushHeader *header,
                                           const ProtobufCBinaryData *runs, size_t count, fa_error *err)
{
    upload self = {.exchange = {client, &steps}, .run = client->run, .header.whole = *header};
    self.header.whole.client = (char *)client->options.name;
    self.header.whole.run_id = self.run.text;
    fa_kept_clear(&client->refusal.kept);
    bool counted = fa_payload_init_runs(&self.payload, runs, count, err) && identify(&self, true, err) &&
                   fa_client_call_run(&self.exchange, err);
    fa_payload_clear(&self.payload);
    return counted ? &client->receipt.view : NULL;
}

bool fa_client_upload(fa_client *client, const fa_update *update, Fedagg__V1__MaskedUpdate *masked,
                      fa_payload_source *source, fa_error *err)
{
    upload self = {.exchange = {client, &steps}};
    bool counted =
        (source ? fa_payload_init_source(&self.payload, update->tensors, update->tensor_count, source, err)
                : fa_payload_init(&self.payload, update->tensors, update->tensor_count, err)) &&
        fa_push_header_init(&self.header, update, &self.payload, err);
    self.header.whole.client = (char *)client->options.name;
    self.header.whole.run_id = (char *)update->run_id;
    self.header.whole.masked = masked;
    counted = counted && identify(&self, false, err) && fa_client_call_run(&self.exchange, err);
    if (self.payload.trouble.code != FA_OK) {
        counted = fa_fail(err, self.payload.trouble.code, "%s", self.payload.trouble.message);
    }
    fa_push_header_clear(&self.header);
    fa_payload_clear(&self.payload);
    return counted;
}

static bool send_prepared(upload *self, const fa_update *update, const fa_model *base, fa_error *err)
{
    fa_client *client = self->exchange.client;
    bool must_mask;
    if (!fa_client_must_mask(client, self->run.text, &must_mask, err)) {
        return false;
    }
    if (!must_mask) {
        return identify(self, update->hash_first, err) && fa_client_call_run(&self->exchange, err);
    }
    fa_update addressed = *update;
    addressed.tensors = self->chosen;
    addressed.tensor_count = self->payload.count;
    addressed.run_id = self->run.text;
    addressed.round = self->header.whole.round;
    return fa_client_push_masked(client, &addressed, base, err);
}

static bool push(fa_client *client, const fa_update *update, const fa_model *base, fa_error *err)
{
    upload self = {.exchange = {client, &steps}};
    fa_kept_clear(&client->refusal.kept);
    bool counted = prepare(&self, update, err) && send_prepared(&self, update, base, err);
    fa_push_header_clear(&self.header);
    free(self.chosen);
    fa_payload_clear(&self.payload);
    return counted;
}

static void report_metrics_left_out(const fa_client *client, const fa_update *update)
{
    for (size_t i = 0; i < update->metric_count; i++) {
        const fa_figure *metric = &update->metrics[i];
        if (!fa_push_header_takes(metric) && metric->name) {
            fa_error trouble;
            fa_error_set(&trouble, FA_BAD_METRIC, "metric '%.200s' is %g", metric->name, metric->value);
            fa_client_notify(client, &trouble, "leaving it out");
        }
    }
}

const fa_receipt *fa_client_push_from(fa_client *client, const fa_update *update, const fa_model *base,
                                      fa_error *err)
{
    report_metrics_left_out(client, update);
    bool counted = push(client, update, base, err);
    /* It went with no tensors for want of a model, and the server has got one since. */
    if (!counted && !client->known.listed && err->code == FA_SIZE_MISMATCH) {
        counted = push(client, update, base, err);
    }
    return counted ? &client->receipt.view : NULL;
}

const fa_receipt *fa_client_push(fa_client *client, const fa_update *update, fa_error *err)
{
    return fa_client_push_from(client, update, NULL, err);
}

const fa_refusal *fa_client_refusal(const fa_client *client)
{
    return client->refusal.kept.message ? &client->refusal.view : NULL;
}
