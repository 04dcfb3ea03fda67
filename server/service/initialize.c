/* Initialize: the first caller founds the run with its model, and later ones have theirs compared with it.
 * Only the founder's tensors are ever held, so a second caller meanwhile is told to come back. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "rpc/aggregator.h"
#include "server/model/first.h"
#include "server/plan.h"
#include "server/rules/rule.h"
#include "server/service/push_wire.h"

/* A founder that is on course to take more of them than this gives way to another. */
enum {
    FOUNDING_IDLE_LIMITS = 60
};

typedef enum {
    UNASKED,
    DESCRIBE,
    RECEIVE,
    FOUND
} init_step;

typedef struct {
    fa_exchange exchange;
    init_step step;
    char client[FA_MAX_CLIENT_NAME + 1];

    bool is_founder;
    fa_model *model;
    char *values;
    uint64_t began_at, received;
    bool has_digest;
    fa_digest digest;

    uint64_t *seen; /* if not the founder: a bit for each of the run's tensors */
} init_call;

static void send_result(init_call *self)
{
    Fedagg__V1__InitResult result = FEDAGG__V1__INIT_RESULT__INIT;
    result.run_id = self->exchange.service->host->state.run_id.text;
    result.supplied = self->is_founder;
    Fedagg__V1__InitResponse response = FEDAGG__V1__INIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__INIT_RESPONSE__ANSWER_RESULT;
    response.result = &result;
    fa_call_send(self->exchange.call, &response.base);
    fa_exchange_finish(&self->exchange, NULL);
}

/* ---- Later callers */

static bool compare_tensor(init_call *self, const fa_schema *schema, const fa_tensor *sent, fa_error *err)
{
    if (fa_is_control_name(sent->name)) { /* the founder's would have been dropped */
        return true;
    }
    const fa_entry *entry = fa_schema_find(schema, sent, err);
    if (!entry) {
        return false;
    }
    const fa_tensor *held = entry->tensor;
    if (!fa_tensor_same_shape(held, sent)) {
        return fa_fail(err, FA_SHAPE_MISMATCH, "tensor '%s': the run's model has shape %s, and this one %s",
                       held->name, fa_name_shape(held->shape, held->rank).text,
                       fa_name_shape(sent->shape, sent->rank).text);
    }
    if (held->dtype != sent->dtype) {
        return fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': the run's model has type %s, and this one %s",
                       held->name, fa_name_dtype(held->dtype), fa_name_dtype(sent->dtype));
    }
    size_t index = (size_t)(entry - schema->entries);
    self->seen[index / 64] |= UINT64_C(1) << index % 64;
    return true;
}

static bool compare(init_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    const fa_schema *schema = fa_run_schema(self->exchange.service->run);
    for (size_t i = 0; i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        if (!compare_tensor(self, schema, &sent, err)) {
            return false;
        }
    }
    for (size_t i = 0; !header->more && i < schema->count; i++) {
        if (!(self->seen[i / 64] >> i % 64 & 1) && !fa_is_control_name(schema->entries[i].tensor->name)) {
            return fa_fail(err, FA_SIZE_MISMATCH, "the run's model has tensor '%s', and this one does not",
                           schema->entries[i].tensor->name);
        }
    }
    if (!header->more) {
        send_result(self);
    }
    return true;
}

/* ---- The founder */

static bool admit(init_call *self, fa_error *err)
{
    const fa_config *config = self->exchange.service->host->config;
    fa_schema_rules rules = fa_rules_for_schema(config, NULL);
    bool is_usable =
        fa_schema_check(self->model, &rules, err) && fa_plan_check_fits(self->model, &rules, err);
    self->values = is_usable ? fa_model_allocate(self->model, err) : NULL;
    if (!self->values) {
        return false;
    }
    Fedagg__V1__Admission admission = FEDAGG__V1__ADMISSION__INIT;
    admission.payload_bytes = fa_model_bytes(self->model);
    Fedagg__V1__InitResponse response = FEDAGG__V1__INIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__INIT_RESPONSE__ANSWER_ADMISSION;
    response.admission = &admission;
    fa_call_send(self->exchange.call, &response.base);
    self->step = RECEIVE;
    fa_exchange_phase(&self->exchange, "Receive");
    fa_call_allow(self->exchange.call, UINT64_MAX);
    return true;
}

static bool describe(init_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    for (size_t i = 0; i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        if (sent.layout != FA_DENSE) {
            return fa_fail(err, FA_MALFORMED, "tensor '%.300s': an initial model must be dense", sent.name);
        }
        if (!fa_model_add(self->model, &sent, err)) {
            return false;
        }
    }
    for (size_t i = 0; i < header->n_metadata; i++) {
        if (!fa_model_set_metadata(self->model, header->metadata[i]->key, header->metadata[i]->value, err)) {
            return false;
        }
    }
    return header->more || admit(self, err);
}

/* Which tensors get a control variate depends on their values, so this cannot be told from the header. */
static bool check_fits_with_controls(const fa_host *host, const fa_model *given, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(host->config, host->factory);
    if (!rules.has_controls) {
        return true;
    }
    fa_model *model = fa_first_model(given, &rules, err);
    bool fits = model && fa_plan_check_fits(model, &rules, err);
    fa_model_free(model);
    return fits;
}

static bool found(void *context, fa_error *err)
{
    init_call *self = context;
    fa_service *service = self->exchange.service;
    if (self->has_digest && !fa_digest_equal(self->digest, fa_digest_of(self->values, self->received))) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "the bytes that came do not have the client's digest");
    }
    bool begun;
    if (!check_fits_with_controls(service->host, self->model, err) ||
        !fa_run_prepare(service->host, self->model, &begun, err)) {
        err->code = err->code == FA_IO ? FA_STORAGE_FAILED : err->code;
        return false;
    }
    fa_model_free(self->model);
    self->model = NULL;
    fa_log(FA_LOG_INFO, "'%s' has supplied the model", self->client);
    if (!fa_service_start_run(service, err)) {
        fa_host_fail(service->host, err);
        return false;
    }
    return true;
}

/* ---- The call */

static bool take_role(init_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    fa_service *service = self->exchange.service;
    if (!fa_check_client_name(header->client, err)) {
        return false;
    }
    snprintf(self->client, sizeof self->client, "%s", header->client);
    self->step = DESCRIBE;
    if (service->run) {
        self->seen = calloc(fa_divide_up(fa_run_schema(service->run)->count, 64), sizeof *self->seen);
        return self->seen || fa_fail_memory(err);
    }
    self->is_founder = !atomic_exchange(&service->has_founder, true);
    service->has_rival = !self->is_founder;
    self->began_at = fa_now();
    if (!self->is_founder) {
        return fa_fail(err, FA_BUSY, "another client is supplying the model; try again shortly");
    }
    self->model = fa_model_create(err);
    return self->model != NULL;
}

static bool read_message(init_call *self, const Fedagg__V1__InitRequest *request, fa_error *err)
{
    if (request->part_case == FEDAGG__V1__INIT_REQUEST__PART_HEADER && self->step <= DESCRIBE) {
        return (self->step == DESCRIBE || take_role(self, request->header, err)) &&
               (self->is_founder ? describe(self, request->header, err)
                                 : compare(self, request->header, err));
    }
    if (request->part_case == FEDAGG__V1__INIT_REQUEST__PART_DIGEST && self->step == RECEIVE) {
        self->has_digest = true;
        return fa_push_read_digest(request->digest, &self->digest, err);
    }
    return request->part_case == FEDAGG__V1__INIT_REQUEST__PART_CHUNK ||
           fa_fail(err, FA_MALFORMED, "a message is empty or out of place");
}

static bool read_bulk(init_call *self, const uint8_t *data, size_t size, fa_error *err)
{
    if (self->step != RECEIVE) {
        return fa_fail(err, FA_MALFORMED, "a chunk came before the end of the header");
    }
    if (size > fa_model_bytes(self->model) - self->received) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the header's tensors take %" PRIu64 " bytes, but more came",
                       fa_model_bytes(self->model));
    }
    memcpy(self->values + self->received, data, size);
    self->received += size;
    return true;
}

static bool read_end(init_call *self, fa_error *err)
{
    if (self->step != RECEIVE) {
        return fa_fail(err, FA_MALFORMED, "the stream ended before the end of the header");
    }
    if (self->received < fa_model_bytes(self->model)) {
        return fa_fail(err, FA_SIZE_MISMATCH,
                       "the header's tensors take %" PRIu64 " bytes, but only %" PRIu64 " came",
                       fa_model_bytes(self->model), self->received);
    }
    self->step = FOUND;
    fa_exchange_phase(&self->exchange, "Commit");
    fa_exchange_dispatch(&self->exchange, found);
    return true;
}

static void refuse(init_call *self, const fa_error *why)
{
    if (why->code != FA_BUSY) {
        fa_log_limited(FA_LOG_WARNING, "refused a model from '%s' (%s): %s", self->client,
                       fa_code_name(why->code), why->message);
    }
    fa_exchange_finish(&self->exchange, why);
}

static void leave(init_call *self, bool ok, const fa_error *err)
{
    if (!ok) {
        refuse(self, err);
    }
    fa_exchange_leave(&self->exchange);
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    fa_error err;
    fa_exchange_enter(context);
    leave(context, read_message(context, (const Fedagg__V1__InitRequest *)message, &err), &err);
}

static void on_bulk(void *context, const uint8_t *data, size_t size)
{
    fa_error err;
    fa_exchange_enter(context);
    leave(context, read_bulk(context, data, size, &err), &err);
}

static void on_end(void *context)
{
    fa_error err;
    fa_exchange_enter(context);
    leave(context, read_end(context, &err), &err);
}

static bool is_in_the_way(const init_call *self)
{
    const fa_service *service = self->exchange.service;
    if (!self->is_founder || !service->has_rival) {
        return false;
    }
    double done =
        self->step == RECEIVE ? (double)self->received / (double)fa_max(fa_model_bytes(self->model), 1) : 0;
    double limits = (double)(fa_now() - self->began_at) / (double)service->host->config->idle_timeout;
    return limits > 1 && limits > done * FOUNDING_IDLE_LIMITS;
}

static void advance(fa_exchange *exchange)
{
    init_call *self = (init_call *)exchange;
    if (self->step != FOUND) {
        if (!fa_exchange_stop_if_asked(exchange) && is_in_the_way(self)) {
            refuse(self,
                   &(fa_error){FA_BUSY,
                               "the upload is barely moving, and another client has a model to supply"});
        }
    } else if (!exchange->away && exchange->job.ok) {
        send_result(self);
    } else if (!exchange->away) {
        refuse(self, &exchange->job_error);
    }
}

static void wind_down(fa_exchange *exchange)
{
    init_call *self = (init_call *)exchange;
    fa_model_free(self->model);
    free(self->seen);
    self->model = NULL;
    self->seen = NULL;
    if (self->is_founder && !exchange->service->run) {
        exchange->service->has_founder = false;
    }
    self->is_founder = false;
}

static void *open_initialize(void *service, fa_call *call, fa_error *err)
{
    static const fa_exchange_type type = {
        .name = "Initialize", .size = sizeof(init_call), .advance = advance, .wind_down = wind_down};
    fa_call_allow(call, 1); /* so that a chunk out of place is seen */
    return fa_exchange_open(&type, service, call, "Admit", err);
}

static const fa_call_handler handler = {
    .on_message = on_message, .on_bulk = on_bulk, .on_end = on_end, .on_close = fa_exchange_closed};

const fa_route fa_route_initialize = {&fa_method_initialize, &handler, open_initialize};
