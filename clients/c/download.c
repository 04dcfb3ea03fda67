/* A download. The first header pins the run and the version, so that every later attempt asks for the rest of
 * the same bytes, and the digest shows that it got them. */
#include "clients/c/download.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/exchange.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/grow.h"
#include "core/names.h"
#include "core/pager.h"
#include "core/pages.h"

enum {
    /* Each has at least a tensor or a metadata entry to show, but for the first and the last. */
    MAX_HEADER_MESSAGES = FA_MAX_TENSORS + FA_MAX_METADATA_ENTRIES + 2,
    BEYOND_CACHE = 2 << 20,
};

typedef struct {
    fa_client_call exchange;
    const fa_wanted *wanted;
    fa_fetched *result; /* its version is FA_NEWEST until a header has come */
    size_t role_capacity, detail_capacity, block_capacity;

    bool described; /* a whole header has come */
    uint64_t size, received;
    uint8_t *payload;
    fa_hasher *hasher; /* NULL if the digest covers more than will come */

    /* Of this attempt. */
    size_t header_messages;
    bool header_ended;
} download;

static bool asks_for_deltas(const download *self)
{
    return self->wanted->takes_deltas && (!self->described || self->result->delta_count > 0);
}

static void send_request(const download *self)
{
    Fedagg__V1__PullRequest request = FEDAGG__V1__PULL_REQUEST__INIT;
    request.run_id = self->result->run.text;
    request.offset = self->received;
    request.tensors = (char **)self->wanted->names;
    request.n_tensors = self->wanted->name_count;
    request.header_only = self->wanted->header_only;
    request.takes_roles = true;
    request.as_stored = self->wanted->as_stored;
    request.with_tokenizer = self->wanted->with_tokenizer;
    if (self->result->version != FA_NEWEST) {
        request.wanted_case = FEDAGG__V1__PULL_REQUEST__WANTED_VERSION;
        request.version = self->result->version;
    }
    if (self->wanted->has_since) {
        request.held_case = FEDAGG__V1__PULL_REQUEST__HELD_SINCE_VERSION;
        request.since_version = self->wanted->since;
    }
    if (asks_for_deltas(self)) {
        request.rebuilds_case = FEDAGG__V1__PULL_REQUEST__REBUILDS_DELTA_BASE;
        request.delta_base = self->wanted->since;
    }
    fa_call_send(self->exchange.call, &request.base);
    fa_call_end(self->exchange.call);
}

static bool begin(fa_client_call *exchange, fa_error *err)
{
    download *self = FA_OWNER(exchange, download, exchange);
    self->header_messages = 0;
    self->header_ended = false;
    if (!self->described) {
        fa_model_free(self->result->model);
        fa_model_free(self->result->listed);
        self->result->model = fa_model_create(err);
        self->result->listed = fa_model_create(err);
        if (!self->result->model || !self->result->listed) {
            return false;
        }
    }
    send_request(self);
    return true;
}

/* As later versions are published, the server knows less of what has not changed, and lists more tensors. It
 * may also have deleted a delta. The offset then means other bytes. */
static bool start_again(download *self, fa_error *err)
{
    self->described = false;
    self->received = 0;
    self->exchange.retry_after = FA_MILLISECOND;
    return fa_fail(err, FA_UNAVAILABLE, "the download has changed since it began");
}

static bool check_delta_count(const download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    uint32_t count = header->deltas;
    if (count > 0 && !asks_for_deltas(self)) {
        return fa_fail(err, FA_MALFORMED, "the server sent deltas, which were not asked for");
    }
    if (count > FA_MOST_DELTAS) {
        return fa_fail(err, FA_MALFORMED, "the server sent %" PRIu32 " deltas, and the limit is %d", count,
                       FA_MOST_DELTAS);
    }
    return count == 0 || count == header->version - self->wanted->since ||
           fa_fail(err, FA_MALFORMED,
                   "the server sent %" PRIu32 " deltas, which cannot lead from version %" PRIu64
                   " to %" PRIu64,
                   count, self->wanted->since, header->version);
}

static bool pin(download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    fa_fetched *result = self->result;
    if (!fa_run_id_adopt(&result->run, header->run_id, err)) {
        return false;
    }
    if (result->version != FA_NEWEST && header->version != result->version) {
        return fa_fail(err, FA_MALFORMED, "expected version %" PRIu64 ", got %" PRIu64, result->version,
                       header->version);
    }
    fa_digest digest;
    if (header->digest.len != sizeof digest.bytes) {
        return fa_fail(err, FA_MALFORMED, "the model came with no digest");
    }
    memcpy(digest.bytes, header->digest.data, sizeof digest.bytes);
    if (!check_delta_count(self, header, err)) {
        return false;
    }
    if (self->described && self->wanted->has_since &&
        (header->payload_bytes > self->size || header->deltas != result->delta_count)) {
        return start_again(self, err);
    }
    if (self->described &&
        (header->payload_bytes != self->size || !fa_digest_equal(digest, result->digest))) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "version %" PRIu64 " changed during the download",
                       result->version);
    }
    if (self->wanted->memory && header->payload_bytes > self->wanted->capacity) {
        return fa_fail(err, FA_LIMIT_EXCEEDED,
                       "the model takes %" PRIu64 " bytes, and the memory given has room for %" PRIu64,
                       header->payload_bytes, self->wanted->capacity);
    }
    result->version = header->version;
    result->digest = digest;
    result->statistics_unknown = header->statistics_unknown;
    result->offers_deltas = header->offers_deltas;
    result->delta_count = header->deltas;
    self->size = header->payload_bytes;
    return true;
}

static bool add_chain(fa_model *model, const fa_chain *chain, fa_error *err)
{
    if (!fa_chain_check(chain, err)) {
        return false;
    }
    uint64_t bytes = fa_chain_bytes(chain);
    return fa_model_add(model, &(fa_tensor){chain->tensor->name, FA_U8, .rank = 1, .shape = &bytes}, err);
}

static bool add_tensor(download *self, const Fedagg__V1__Tensor *wire, fa_error *err)
{
    fa_fetched *result = self->result;
    fa_tensor tensor = fa_tensor_from_wire(wire);
    bool is_delta = tensor.layout == FA_BLOCKS;
    if (tensor.layout != FA_DENSE && !is_delta) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s' is not dense", tensor.name);
    }
    tensor = (fa_tensor){tensor.name, tensor.dtype, .rank = tensor.rank, .shape = tensor.shape};
    const fa_tensor *original = *wire->tied_to ? fa_model_find(result->listed, wire->tied_to) : NULL;
    if (*wire->tied_to && !original) {
        return fa_fail(err, FA_MALFORMED, "tensor '%s' is tied to none that came before it", tensor.name);
    }
    size_t index = fa_model_count(result->listed);
    if (!FA_GROW(result->roles, index, self->role_capacity, err) ||
        !FA_GROW(result->details, index, self->detail_capacity, err) ||
        !FA_GROW(result->blocks, index, self->block_capacity, err)) {
        return false;
    }
    result->blocks[index] = 0;
    result->roles[index] = (fa_tensor_role){wire->frozen, wire->local};
    result->details[index] =
        (fa_tensor_details){wire->statistic, wire->withheld, original ? original->name : NULL};
    if (!fa_model_add(result->listed, &tensor, err)) {
        return false;
    }
    if (*wire->tied_to || wire->withheld || self->wanted->header_only) {
        return true;
    }
    if (is_delta) {
        result->blocks[index] = wire->block;
        return add_chain(result->model, &(fa_chain){&tensor, wire->block, result->delta_count}, err);
    }
    /* Tensors that run past the payload get no place, and fail the header once it is whole. */
    if (self->wanted->memory && fa_model_bytes(result->model) <= self->size) {
        tensor.values = self->wanted->memory + fa_model_bytes(result->model);
    }
    return fa_model_add(result->model, &tensor, err);
}

/* The metadata goes with the tensors that the caller asked for. */
static fa_model *annotated(const download *self)
{
    return self->wanted->header_only ? self->result->listed : self->result->model;
}

static bool describe(download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    for (size_t i = 0; i < header->n_tensors; i++) {
        if (!add_tensor(self, header->tensors[i], err)) {
            return false;
        }
    }
    for (size_t i = 0; i < header->n_metadata; i++) {
        if (!fa_model_set_metadata(annotated(self), header->metadata[i]->key, header->metadata[i]->value,
                                   err)) {
            return false;
        }
    }
    return true;
}

/* Callers rely on these two entries, so they are not left to the server. */
static bool label(fa_model *model, const fa_fetched *result, fa_error *err)
{
    fa_name version = fa_name_of("%" PRIu64, result->version);
    return fa_model_set_metadata(model, FA_META_RUN, result->run.text, err) &&
           fa_model_set_metadata(model, FA_META_VERSION, version.text, err);
}

static bool check_size(const download *self, fa_error *err)
{
    uint64_t bytes = fa_model_bytes(self->result->model);
    return self->wanted->header_only || bytes == self->size ||
           fa_fail(err, FA_MALFORMED, "its tensors add up to %" PRIu64 " bytes, not %" PRIu64, bytes,
                   self->size);
}

static bool make_room(download *self, fa_error *err)
{
    const fa_wanted *wanted = self->wanted;
    if (wanted->sink) {
        return wanted->sink->begin(wanted->sink, self->result, err);
    }
    self->payload = wanted->memory ? wanted->memory : fa_model_allocate(self->result->model, err);
    return self->payload != NULL;
}

static bool take_header(download *self, const Fedagg__V1__ModelHeader *header, fa_error *err)
{
    if (!describe(self, header, err) ||
        !(header->more || (label(annotated(self), self->result, err) && check_size(self, err)))) {
        err->code = err->code == FA_NO_MEMORY ? err->code : FA_MALFORMED;
        return fa_fail_within(err, "the server's model");
    }
    self->described = !header->more && (self->wanted->header_only || make_room(self, err));
    return header->more || self->described;
}

static bool advance(download *self, fa_error *err)
{
    if (!self->wanted->header_only) {
        fa_client_report_progress(self->exchange.client, self->received, self->size);
        if (self->received < self->size) {
            return true;
        }
    }
    if (self->hasher && !fa_digest_equal(fa_hasher_digest(self->hasher), self->result->digest)) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "version %" PRIu64 " does not match its digest",
                       self->result->version);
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
    if (!self->described && !take_header(self, header, err)) {
        return false;
    }
    self->header_ended = !header->more;
    return header->more || advance(self, err);
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    const Fedagg__V1__PullResponse *response = (const Fedagg__V1__PullResponse *)message;
    if (response->part_case == FEDAGG__V1__PULL_RESPONSE__PART_HEADER) {
        return on_header(FA_OWNER(exchange, download, exchange), response->header, err);
    }
    exchange->progressed |= response->part_case == FEDAGG__V1__PULL_RESPONSE__PART_HEARTBEAT;
    return true;
}

static bool store(const download *self, const uint8_t *data, size_t size, fa_error *err)
{
    fa_sink *sink = self->wanted->sink;
    if (sink) {
        return sink->append(sink, data, size, err);
    }
    if (self->size > BEYOND_CACHE) {
        fa_pages_copy_cold(self->payload + self->received, data, size);
    } else {
        memcpy(self->payload + self->received, data, size);
    }
    fa_pager_trim();
    return true;
}

static bool on_bulk(fa_client_call *exchange, const uint8_t *data, size_t size, fa_error *err)
{
    download *self = FA_OWNER(exchange, download, exchange);
    if (!self->header_ended) {
        return fa_fail(err, FA_MALFORMED, "the server sent a chunk before the header had ended");
    }
    if (self->wanted->header_only) {
        return fa_fail(err, FA_MALFORMED, "the server sent a chunk, though only the header was asked for");
    }
    if (size > self->size - self->received) {
        return fa_fail(err, FA_MALFORMED, "the server sent more than the model's %" PRIu64 " bytes",
                       self->size);
    }
    if (!store(self, data, size, err)) {
        return false;
    }
    if (self->hasher) {
        fa_hasher_add(self->hasher, data, size);
    }
    self->received += size;
    exchange->progressed = true;
    return advance(self, err);
}

bool fa_client_download(fa_client *client, const fa_wanted *wanted, fa_fetched *result, fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_pull, begin, on_message, on_bulk};
    *result = (fa_fetched){.run = *wanted->run, .version = wanted->version};
    download self = {.exchange = {client, &steps}, .wanted = wanted, .result = result};
    bool checked = !wanted->has_since && !wanted->header_only;
    self.hasher = checked ? fa_hasher_create(err) : NULL;
    bool ok = (self.hasher || !checked) && fa_client_call_run(&self.exchange, err);
    fa_hasher_free(self.hasher);
    if (!ok) {
        fa_fetched_clear(result);
    }
    return ok;
}

const fa_tensor *fa_fetched_original(const fa_fetched *fetched, size_t listed)
{
    const char *tied_to = fetched->details[listed].tied_to;
    return tied_to ? fa_model_find(fetched->model, tied_to) : NULL;
}

bool fa_fetched_chain(const fa_fetched *fetched, const char *name, fa_chain *chain)
{
    const fa_tensor *listed = fa_model_find(fetched->listed, name);
    uint32_t block = listed ? fetched->blocks[listed - fa_model_tensors(fetched->listed)] : 0;
    if (block > 0) {
        *chain = (fa_chain){listed, block, fetched->delta_count, fa_model_find(fetched->model, name)->values};
    }
    return block > 0;
}

void fa_fetched_clear(fa_fetched *fetched)
{
    fa_model_free(fetched->model);
    fa_model_free(fetched->listed);
    free(fetched->roles);
    free(fetched->details);
    free(fetched->blocks);
    *fetched = (fa_fetched){0};
}
