/* Initialize: the first caller supplies the run's model, and later callers have theirs compared with it. Only
 * the supplier's tensors are ever kept in memory, so a second caller meanwhile is told to try again. */
#include <stdlib.h>

#include "core/checked.h"
#include "core/names.h"
#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/exchange.h"
#include "server/api/grpc/model_upload.h"
#include "server/api/topology.h"

enum {
    /* A supplier whose upload would take more idle timeouts than this must give way to another client. */
    MOST_IDLE_TIMEOUTS = 60,
    MOST_UNKNOWN_NAMES = 32,
};

typedef enum {
    UNASKED,
    DESCRIBE,
    RECEIVE,
    COMMIT
} init_step;

typedef struct {
    fa_exchange exchange;
    init_step step;
    char client[FA_MAX_CLIENT_NAME + 1];

    bool is_supplier;
    fa_model_upload upload;
    uint64_t began_at;

    uint64_t *seen; /* if not the supplier: a bit for each of the run's tensors */
    /* A model file often has only one name of a tied tensor, and it may be any of them. So a name that the
     * run lacks is refused only at the header's end, if no name that the run has is tied to it. */
    bool takes_roles;
    fa_model *unknown; /* the tensors with such names */
    json_t *tied_to;   /* the names that the run's are tied to */
} init_call;

static void send_result(init_call *self)
{
    fa_model_upload_send_result(self->exchange.call, self->exchange.slot->state.run_id.text,
                                self->is_supplier);
    fa_exchange_finish(&self->exchange, NULL);
}

/* ---- Later callers */

static bool note_unknown(init_call *self, const fa_schema *schema, const fa_tensor *sent, fa_error *err)
{
    if (self->takes_roles && fa_model_count(self->unknown) < MOST_UNKNOWN_NAMES) {
        return fa_model_add(self->unknown, sent, err);
    }
    return fa_schema_find(schema, sent, err) != NULL; /* for its refusal */
}

static bool note_tie(init_call *self, const fa_schema *schema, const char *tied_to, fa_error *err)
{
    return fa_check_tensor_name(tied_to, err) &&
           (fa_model_find(schema->model, tied_to) || json_object_size(self->tied_to) == MOST_UNKNOWN_NAMES ||
            json_object_set_new(self->tied_to, tied_to, json_true()) == 0 || fa_fail_memory(err));
}

static bool check_unknown(const init_call *self, const fa_schema *schema, fa_error *err)
{
    for (size_t i = 0; i < fa_model_count(self->unknown); i++) {
        const fa_tensor *tensor = &fa_model_tensors(self->unknown)[i];
        if (!json_object_get(self->tied_to, tensor->name) && !fa_schema_find(schema, tensor, err)) {
            return false;
        }
    }
    return true;
}

static bool compare_tensor(init_call *self, const fa_schema *schema, const fa_tensor *sent,
                           const char *tied_to, fa_error *err)
{
    if (fa_is_control_name(sent->name)) { /* the supplier's would have been dropped */
        return true;
    }
    const fa_tensor_name *name = fa_schema_look_up(schema, sent->name);
    if (!name) {
        return *tied_to != '\0' || note_unknown(self, schema, sent, err);
    }
    if (*tied_to && !note_tie(self, schema, tied_to, err)) {
        return false;
    }
    const fa_entry *entry = name->entry;
    size_t index = (size_t)(entry - schema->entries);
    self->seen[index / 64] |= UINT64_C(1) << index % 64;
    const fa_tensor *own = entry->tensor;
    if (!entry->local && !fa_tensor_same_shape(own, sent)) {
        return fa_fail(err, FA_SHAPE_MISMATCH, "tensor '%s': the run's model has shape %s, and this one %s",
                       sent->name, fa_name_shape(own->shape, own->rank).text,
                       fa_name_shape(sent->shape, sent->rank).text);
    }
    return entry->local || own->dtype == sent->dtype ||
           fa_fail(err, FA_TYPE_MISMATCH, "tensor '%s': the run's model has type %s, and this one %s",
                   sent->name, fa_name_dtype(own->dtype), fa_name_dtype(sent->dtype));
}

static bool compare(init_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    const fa_schema *schema = fa_run_schema(self->exchange.slot->run);
    self->takes_roles |= header->takes_roles;
    for (size_t i = 0; i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        if (!compare_tensor(self, schema, &sent, header->tensors[i]->tied_to, err)) {
            return false;
        }
    }
    if (!header->more && !check_unknown(self, schema, err)) {
        return false;
    }
    for (size_t i = 0; !header->more && i < schema->count; i++) {
        const fa_entry *entry = &schema->entries[i];
        if (!(self->seen[i / 64] >> i % 64 & 1) && !entry->local &&
            !fa_is_control_name(entry->tensor->name)) {
            return fa_fail(err, FA_SIZE_MISMATCH, "the run's model has tensor '%s', and this one does not",
                           entry->tensor->name);
        }
    }
    if (!header->more) {
        send_result(self);
    }
    return true;
}

/* ---- The supplier */

static bool describe(init_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    fa_exchange *exchange = &self->exchange;
    const fa_run_slot *slot = exchange->slot;
    fa_schema_rules rules = fa_rules_for_schema(&slot->config->aggregate, NULL);
    const fa_service_topology *topology = exchange->service->topology;
    json_t *patterns = topology->local_patterns
                           ? topology->local_patterns(exchange->service->topology_context, &rules.local, err)
                           : NULL;
    bool ok = (!topology->local_patterns || patterns) &&
              fa_model_upload_describe(&self->upload, header, slot->config, &rules, exchange->call, err);
    json_decref(patterns);
    if (!ok) {
        return false;
    }
    if (!header->more) {
        self->step = RECEIVE;
        fa_exchange_phase(exchange, "Receive");
    }
    return true;
}

static bool commit(void *context, fa_error *err)
{
    init_call *self = context;
    fa_service *service = self->exchange.service;
    return service->topology->take_first_model(self->exchange.slot, &self->upload, self->client, err);
}

/* ---- The call */

static bool take_role(init_call *self, const Fedagg__V1__InitHeader *header, fa_error *err)
{
    fa_name name;
    if (!fa_exchange_acquire(&self->exchange, header->run_id, err) ||
        !fa_exchange_name(&self->exchange, header->client, &name, err)) {
        return false;
    }
    snprintf(self->client, sizeof self->client, "%.*s", FA_MAX_CLIENT_NAME, name.text);
    self->step = DESCRIBE;
    fa_run_slot *slot = self->exchange.slot;
    if (!fa_slot_find_run(slot, header->run_id, err) && (err->code != FA_NO_MODEL || slot->is_vacant)) {
        return false;
    }
    if (slot->run) {
        self->seen = calloc(fa_divide_up(fa_run_schema(slot->run)->count, 64), sizeof *self->seen);
        self->unknown = fa_model_create(err);
        self->tied_to = json_object();
        return (self->seen && self->unknown && self->tied_to) || fa_fail_memory(err);
    }
    self->is_supplier = !atomic_exchange(&slot->has_supplier, true);
    slot->has_rival = !self->is_supplier;
    self->began_at = fa_now();
    return self->is_supplier ||
           fa_fail(err, FA_BUSY, "another client is supplying the model; try again shortly");
}

static bool read_message(fa_exchange *exchange, const ProtobufCMessage *message, fa_error *err)
{
    init_call *self = (init_call *)exchange;
    const Fedagg__V1__InitRequest *request = (const Fedagg__V1__InitRequest *)message;
    if (request->part_case == FEDAGG__V1__INIT_REQUEST__PART_HEADER && self->step <= DESCRIBE) {
        return (self->step == DESCRIBE || take_role(self, request->header, err)) &&
               (self->is_supplier ? describe(self, request->header, err)
                                  : compare(self, request->header, err));
    }
    return fa_model_upload_read_message(&self->upload, request, err);
}

static bool read_end(fa_exchange *exchange, fa_error *err)
{
    init_call *self = (init_call *)exchange;
    if (!fa_model_upload_read_end(&self->upload, err)) {
        return false;
    }
    self->step = COMMIT;
    fa_exchange_phase(&self->exchange, "Commit");
    fa_exchange_dispatch(&self->exchange, commit);
    return true;
}

static void refuse(fa_exchange *exchange, const fa_error *why)
{
    const init_call *self = (init_call *)exchange;
    bool is_routine = why->code == FA_BUSY || (why->code == FA_UNAVAILABLE && !exchange->slot);
    if (!is_routine) {
        fa_log_limited(FA_LOG_WARNING, "refused a model from '%s' (%s): %s", self->client,
                       fa_code_name(why->code), why->message);
    }
    fa_exchange_finish(exchange, why);
}

static bool read_bulk(fa_exchange *exchange, const uint8_t *data, size_t size, fa_error *err)
{
    return fa_model_upload_read_bulk(&((init_call *)exchange)->upload, data, size, err);
}

static bool is_in_the_way(const init_call *self)
{
    const fa_run_slot *slot = self->exchange.slot;
    if (!self->is_supplier || !slot->has_rival) {
        return false;
    }
    double done =
        self->step == RECEIVE ? (double)self->upload.received / (double)fa_max(self->upload.size, 1) : 0;
    double limits = (double)(fa_now() - self->began_at) / (double)self->exchange.service->idle_timeout;
    return limits > 1 && limits > done * MOST_IDLE_TIMEOUTS;
}

static void advance(fa_exchange *exchange)
{
    init_call *self = (init_call *)exchange;
    if (self->step != COMMIT) {
        if (!fa_exchange_stop_if_asked(exchange) && is_in_the_way(self)) {
            refuse(exchange,
                   &(fa_error){FA_BUSY,
                               "the upload is barely moving, and another client has a model to supply"});
        }
    } else if (!exchange->away && exchange->job.ok) {
        send_result(self);
    } else if (!exchange->away) {
        refuse(exchange, &exchange->job_error);
    }
}

static void wind_down(fa_exchange *exchange)
{
    init_call *self = (init_call *)exchange;
    fa_model_upload_clear(&self->upload);
    free(self->seen);
    self->seen = NULL;
    fa_model_free(self->unknown);
    json_decref(self->tied_to);
    self->unknown = NULL;
    self->tied_to = NULL;
    if (self->is_supplier && !exchange->slot->run) {
        exchange->slot->has_supplier = false;
    }
    self->is_supplier = false;
}

static const fa_exchange_type type = {.name = "Initialize",
                                      .first_phase = "Admit",
                                      .size = sizeof(init_call),
                                      .read = read_message,
                                      .read_bulk = read_bulk,
                                      .read_end = read_end,
                                      .advance = advance,
                                      .refuse = refuse,
                                      .wind_down = wind_down};
const fa_route fa_route_initialize = FA_EXCHANGE_ROUTE(fa_method_initialize, type);
