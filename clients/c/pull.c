/* A download. The first header pins the run and the version, so that every later attempt asks for the rest of
 * the same bytes, and the digest shows that it got them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "clients/c/exchange.h"
#include "core/checked.h"
#include "core/digest.h"

/* Each has at least a tensor or a metadata entry to show, but for the first and the last. */
enum {
    MAX_HEADER_MESSAGES = FA_MAX_TENSORS + FA_MAX_METADATA_ENTRIES + 2
};

typedef struct {
    fa_exchange exchange;
    fa_run_id run;
    uint64_t version; /* FA_NEWEST until a header has come */

    fa_model *model;
    uint64_t size, received;
    fa_digest digest;
    uint8_t *payload; /* NULL until a whole header has come */
    fa_hasher *hasher;

    /* Of this attempt. */
    size_t header_messages;
    bool header_ended;
} download;

static bool begin(fa_exchange *exchange, fa_error *err)
{
    download *self = FA_OWNER(exchange, download, exchange);
    self->header_messages = 0;
    self->header_ended = false;
    if (!self->payload) {
        fa_model_free(self->model);
        self->model = fa_model_create(err);
        if (!self->model) {
            return false;
        }
    }
    Fedagg__V1__PullRequest request = FEDAGG__V1__PULL_REQUEST__INIT;
    request.run_id = self->run.text;
    request.offset = self->received;
    if (self->version != FA_NEWEST) {
        request.wanted_case = FEDAGG__V1__PULL_REQUEST__WANTED_VERSION;
        request.version = self->version;
    }
    fa_call_send(exchange->call, &request.base);
    fa_call_end(exchange->call);
    return true;
}

static bool pin(download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    if (!fa_run_id_adopt(&self->run, header->run_id, err)) {
        return false;
    }
    if (self->version != FA_NEWEST && header->version != self->version) {
        return fa_fail(err, FA_MALFORMED, "expected version %" PRIu64 ", got %" PRIu64, self->version,
                       header->version);
    }
    fa_digest digest;
    if (header->digest.len != sizeof digest.bytes) {
        return fa_fail(err, FA_MALFORMED, "the model came with no digest");
    }
    memcpy(digest.bytes, header->digest.data, sizeof digest.bytes);
    if (self->payload && (header->payload_bytes != self->size || !fa_digest_equal(digest, self->digest))) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "version %" PRIu64 " changed during the download",
                       self->version);
    }
    self->version = header->version;
    self->size = header->payload_bytes;
    self->digest = digest;
    return true;
}

static bool describe(fa_model *model, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    for (size_t i = 0; i < header->n_tensors; i++) {
        fa_tensor tensor = fa_tensor_from_wire(header->tensors[i]);
        if (tensor.layout != FA_DENSE) {
            return fa_fail(err, FA_MALFORMED, "tensor '%s' is not dense", tensor.name);
        }
        if (!fa_model_add(model, &tensor, err)) {
            return false;
        }
    }
    for (size_t i = 0; i < header->n_metadata; i++) {
        if (!fa_model_set_metadata(model, header->metadata[i]->key, header->metadata[i]->value, err)) {
            return false;
        }
    }
    return true;
}

/* Callers rely on these two entries, so they are not left to the server. */
static bool label(download *self, fa_error *err)
{
    char version[24];
    snprintf(version, sizeof version, "%" PRIu64, self->version);
    return fa_model_set_metadata(self->model, FA_META_RUN, self->run.text, err) &&
           fa_model_set_metadata(self->model, FA_META_VERSION, version, err);
}

static bool allocate(download *self, fa_error *err)
{
    if (fa_model_bytes(self->model) != self->size) {
        return fa_fail(err, FA_MALFORMED, "its tensors add up to %" PRIu64 " bytes, not %" PRIu64,
                       fa_model_bytes(self->model), self->size);
    }
    self->payload = label(self, err) ? fa_model_allocate(self->model, err) : NULL;
    return self->payload != NULL;
}

static bool take_header(download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    if (describe(self->model, header, err) && (header->more || allocate(self, err))) {
        return true;
    }
    if (err->code != FA_NO_MEMORY) {
        err->code = FA_MALFORMED;
    }
    return fa_fail_within(err, "the server's model");
}

static bool advance(download *self, fa_error *err)
{
    fa_client_report_progress(self->exchange.client, self->received, self->size);
    if (self->received < self->size) {
        return true;
    }
    if (!fa_digest_equal(fa_hasher_digest(self->hasher), self->digest)) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "version %" PRIu64 " does not match its digest",
                       self->version);
    }
    self->exchange.answered = true;
    return true;
}

static bool on_header(download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    if (self->header_ended || ++self->header_messages > MAX_HEADER_MESSAGES) {
        return fa_fail(err, FA_MALFORMED, "the server sent too many headers");
    }
    if (self->header_messages == 1 && !pin(self, header, err)) {
        return false;
    }
    if (!self->payload && !take_header(self, header, err)) {
        return false;
    }
    self->header_ended = !header->more;
    return header->more || advance(self, err);
}

static bool on_message(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    const Fedagg__V1__PullResponse *response = (const Fedagg__V1__PullResponse *)message;
    if (response->part_case == FEDAGG__V1__PULL_RESPONSE__PART_HEADER) {
        return on_header(FA_OWNER(exchange, download, exchange), response->header, err);
    }
    exchange->progressed |= response->part_case == FEDAGG__V1__PULL_RESPONSE__PART_HEARTBEAT;
    return true;
}

static bool on_bulk(fa_exchange *exchange, const uint8_t *data, size_t size, fa_error *err)
{
    download *self = FA_OWNER(exchange, download, exchange);
    if (!self->header_ended) {
        return fa_fail(err, FA_MALFORMED, "the server sent a chunk before the header had ended");
    }
    if (size > self->size - self->received) {
        return fa_fail(err, FA_MALFORMED, "the server sent more than the model's %" PRIu64 " bytes",
                       self->size);
    }
    memcpy(self->payload + self->received, data, size);
    fa_hasher_add(self->hasher, data, size);
    self->received += size;
    exchange->progressed = true;
    return advance(self, err);
}

fa_model *fa_client_pull(fa_client *client, uint64_t version, fa_error *err)
{
    static const fa_exchange_steps steps = {&fa_method_pull, begin, on_message, on_bulk};
    download self = {.exchange = {client, &steps}, .run = client->run, .version = version};
    self.hasher = fa_hasher_create(err);
    if (!self.hasher || !fa_exchange_run(&self.exchange, err)) {
        fa_model_free(self.model);
        self.model = NULL;
    }
    fa_hasher_free(self.hasher);
    return self.model;
}
