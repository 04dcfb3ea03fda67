#include "server/api/grpc/model_upload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "server/model/first.h"
#include "server/daemon/resources.h"
#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/push_wire.h"

/* ---- The header */

static bool list_tensor(fa_supply *supply, const Fedagg__V1__Tensor *wire, fa_error *err)
{
    fa_tensor sent = fa_tensor_from_wire(wire);
    if (sent.layout != FA_DENSE) {
        return fa_fail(err, FA_MALFORMED, "tensor '%.300s': an initial model must be dense", sent.name);
    }
    if (!fa_model_add(supply->listed, &sent, err) ||
        (*wire->tied_to && !fa_check_tensor_name(wire->tied_to, err))) {
        return false;
    }
    bool ok =
        (!*wire->tied_to || json_object_set_new(supply->tied, sent.name, json_string(wire->tied_to)) == 0) &&
        (!wire->statistic || json_array_append_new(supply->statistics, json_string(sent.name)) == 0);
    return ok || fa_fail_memory(err);
}

static bool check_tie(const fa_supply *supply, const fa_tensor *tensor, const char *target, fa_error *err)
{
    const fa_tensor *original = fa_model_find(supply->listed, target);
    if (!original || json_object_get(supply->tied, target)) {
        return fa_fail(
            err, FA_MALFORMED,
            "tensor '%.400s' is tied to '%.400s', which is not in the header with bytes of its own",
            tensor->name, target);
    }
    return (original->dtype == tensor->dtype && fa_tensor_same_shape(original, tensor)) ||
           fa_fail(err, FA_MALFORMED, "tensor '%.400s' is tied to '%.400s', which has another type or shape",
                   tensor->name, target);
}

static bool copy_untied(const fa_supply *supply, fa_model *model, fa_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < fa_model_count(supply->listed); i++) {
        const fa_tensor *tensor = &fa_model_tensors(supply->listed)[i];
        const char *target = json_string_value(json_object_get(supply->tied, tensor->name));
        ok = target ? check_tie(supply, tensor, target, err) : fa_model_add(model, tensor, err);
    }
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(supply->listed, &count);
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_model_set_metadata(model, pairs[i].key, pairs[i].value, err);
    }
    return ok;
}

/* A model that was published by another run has a record already, and the header adds to it. */
static json_t *merge_record(const fa_supply *supply, fa_error *err)
{
    json_t *record = fa_roles_parse(supply->listed, err);
    if (!record) {
        return NULL;
    }
    json_t *tied = json_object_get(record, FA_ROLES_TIED);
    json_t *statistics = json_object_get(record, FA_ROLES_STATISTICS);
    const char *name;
    const json_t *target;
    json_object_foreach (supply->tied, name, target) {
        json_object_del(tied, json_string_value(target)); /* to merge it into another would strand `name` */
    }
    int failed =
        tied ? json_object_update(tied, supply->tied) : json_object_set(record, FA_ROLES_TIED, supply->tied);
    if (supply->marks_statistics || json_array_size(supply->statistics) > 0) {
        failed |= json_is_array(statistics)
                      ? json_array_extend(statistics, supply->statistics)
                      : json_object_set(record, FA_ROLES_STATISTICS, supply->statistics);
    }
    if (failed) {
        json_decref(record);
        fa_fail_memory(err);
        return NULL;
    }
    return record;
}

/* Any other client's local tensors are kept, since such clients take their starting values from the daemon.
 */
static bool is_withheld(const fa_supply *supply, size_t tensor)
{
    return supply->takes_roles && supply->roles.of[tensor].local;
}

static uint64_t bytes_sent(const fa_supply *supply, size_t tensor)
{
    return is_withheld(supply, tensor) ? 0 : fa_tensor_dense_bytes(&fa_model_tensors(supply->model)[tensor]);
}

static bool assign_roles(fa_supply *supply, const fa_schema_rules *rules, fa_error *err)
{
    json_t *record = merge_record(supply, err);
    fa_roles *roles = &supply->roles;
    bool ok = record && fa_roles_add_withheld(supply->model, record, err) &&
              fa_roles_read(roles, supply->model, record, rules, err);
    for (size_t i = 0; ok && i < fa_model_count(supply->model); i++) {
        roles->of[i].withheld |= is_withheld(supply, i);
        supply->size += bytes_sent(supply, i);
    }
    /* A pulled file has bytes under every name. Its ties are kept until the values can be compared. */
    ok = ok &&
         (json_object_update(roles->tied, json_object_get(record, FA_ROLES_TIED)) == 0 ||
          fa_fail_memory(err)) &&
         fa_roles_store(roles, supply->model, err);
    json_decref(record);
    return ok;
}

static bool send_admission(const fa_supply *supply, fa_call *call, fa_error *err)
{
    size_t count = fa_model_count(supply->listed);
    Fedagg__V1__Admission admission = FEDAGG__V1__ADMISSION__INIT;
    admission.payload_bytes = supply->size;
    admission.withheld = calloc(count + 1, sizeof *admission.withheld);
    if (!admission.withheld) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; supply->takes_roles && i < count; i++) {
        if (fa_roles_find(&supply->roles, fa_model_tensors(supply->listed)[i].name)->local) {
            admission.withheld[admission.n_withheld++] = (uint32_t)i;
        }
    }
    Fedagg__V1__InitResponse response = FEDAGG__V1__INIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__INIT_RESPONSE__ANSWER_ADMISSION;
    response.admission = &admission;
    fa_call_send(call, &response.base);
    free(admission.withheld);
    return true;
}

static bool admit(fa_supply *supply, const fa_config *config, const fa_schema_rules *rules, fa_call *call,
                  fa_error *err)
{
    supply->model = fa_model_create(err);
    bool ok = supply->model && copy_untied(supply, supply->model, err) && assign_roles(supply, rules, err) &&
              fa_resources_check_header(config, &supply->roles, err) && fa_model_allocate(supply->model, err);
    supply->hasher = ok ? fa_hasher_create(err) : NULL;
    if (!supply->hasher || !send_admission(supply, call, err)) {
        fa_supply_clear(supply);
        return false;
    }
    fa_model_free(supply->listed);
    supply->listed = NULL;
    fa_call_allow(call, UINT64_MAX);
    return true;
}

bool fa_supply_describe(fa_supply *supply, const Fedagg__V1__InitHeader *header, const fa_config *config,
                        const fa_schema_rules *rules, fa_call *call, fa_error *err)
{
    if (!supply->listed) {
        supply->listed = fa_model_create(err);
        supply->tied = json_object();
        supply->statistics = json_array();
    }
    supply->takes_roles |= header->takes_roles;
    supply->marks_statistics |= header->marks_statistics;
    bool ok = (supply->listed && supply->tied && supply->statistics) || fa_fail_memory(err);
    for (size_t i = 0; ok && i < header->n_tensors; i++) {
        ok = list_tensor(supply, header->tensors[i], err);
    }
    for (size_t i = 0; ok && i < header->n_metadata; i++) {
        ok = fa_model_set_metadata(supply->listed, header->metadata[i]->key, header->metadata[i]->value, err);
    }
    return ok && (header->more || admit(supply, config, rules, call, err));
}

/* ---- The values */

bool fa_supply_read_message(fa_supply *supply, const Fedagg__V1__InitRequest *request, fa_error *err)
{
    if (request->part_case == FEDAGG__V1__INIT_REQUEST__PART_DIGEST && supply->model) {
        supply->has_digest = true;
        return fa_push_read_digest(request->digest, &supply->digest, err);
    }
    return request->part_case == FEDAGG__V1__INIT_REQUEST__PART_CHUNK ||
           fa_fail(err, FA_MALFORMED, "a message is empty or out of place");
}

bool fa_supply_read_bulk(fa_supply *supply, const uint8_t *data, size_t size, fa_error *err)
{
    if (!supply->model) {
        return fa_fail(err, FA_MALFORMED, "a chunk came before the end of the header");
    }
    if (size > supply->size - supply->received) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the header's tensors take %" PRIu64 " bytes, but more came",
                       supply->size);
    }
    fa_hasher_add(supply->hasher, data, size);
    supply->received += size;
    while (size > 0) {
        while (supply->within_tensor == bytes_sent(supply, supply->tensor)) {
            supply->tensor++;
            supply->within_tensor = 0;
        }
        size_t taken = fa_min(size, bytes_sent(supply, supply->tensor) - supply->within_tensor);
        char *values = (char *)fa_model_tensors(supply->model)[supply->tensor].values;
        memcpy(values + supply->within_tensor, data, taken);
        supply->within_tensor += taken;
        data += taken;
        size -= taken;
    }
    return true;
}

bool fa_supply_read_end(const fa_supply *supply, fa_error *err)
{
    if (!supply->model) {
        return fa_fail(err, FA_MALFORMED, "the stream ended before the end of the header");
    }
    if (supply->received != supply->size) {
        return fa_fail(err, FA_SIZE_MISMATCH,
                       "the header's tensors take %" PRIu64 " bytes, but only %" PRIu64 " came", supply->size,
                       supply->received);
    }
    return !supply->has_digest || fa_digest_equal(supply->digest, fa_hasher_digest(supply->hasher)) ||
           fa_fail(err, FA_DIGEST_MISMATCH, "the bytes that came do not have the client's digest");
}

/* Which tensors get a control variate depends on their values, so the header could not show that they fit. */
bool fa_supply_check(const fa_supply *supply, const fa_config *config, const fa_factory *factory,
                     fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(config, factory);
    fa_model *model = fa_first_model(supply->model, &rules, err);
    fa_schema *schema = model ? fa_schema_create(model, &rules, err) : NULL;
    bool fits = schema && fa_resources_check(config, schema, err);
    fa_schema_free(schema);
    fa_model_free(model);
    return fits;
}

void fa_supply_clear(fa_supply *supply)
{
    fa_model_free(supply->listed);
    json_decref(supply->tied);
    json_decref(supply->statistics);
    fa_roles_clear(&supply->roles);
    fa_model_free(supply->model);
    fa_hasher_free(supply->hasher);
    *supply = (fa_supply){0};
}

void fa_supply_send_result(fa_call *call, const char *run_id, bool supplied)
{
    Fedagg__V1__InitResult result = FEDAGG__V1__INIT_RESULT__INIT;
    result.run_id = (char *)run_id;
    result.supplied = supplied;
    Fedagg__V1__InitResponse response = FEDAGG__V1__INIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__INIT_RESPONSE__ANSWER_RESULT;
    response.result = &result;
    fa_call_send(call, &response.base);
}
