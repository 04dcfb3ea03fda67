#include "server/api/grpc/model_upload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/names.h"
#include "core/pager.h"
#include "rpc/server.h"
#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/push_wire.h"
#include "server/model/first.h"
#include "server/run/options/limits.h"

enum {
    LISTED_TENSOR_BYTES = 256,
    /* A run's tables take at least this many times as much as its header does here. */
    TABLES_TO_HEADER = 6,
};

/* ---- The header */

/* The whole header is needed to plan a run, so this bounds it until then. */
static bool charge(fa_model_upload *upload, uint64_t bytes, uint64_t memory_limit, fa_error *err)
{
    upload->listed_bytes += bytes;
    return memory_limit == 0 || upload->listed_bytes <= memory_limit / TABLES_TO_HEADER ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "the model's header is too large for the server's --memory-limit of %s; `fedagg plan` "
                   "shows the limit that would do",
                   fa_name_bytes(memory_limit).text);
}

static bool list_tensor(fa_model_upload *upload, const Fedagg__V1__Tensor *wire, fa_error *err)
{
    fa_tensor sent = fa_tensor_from_wire(wire);
    if (sent.layout != FA_DENSE) {
        return fa_fail(err, FA_MALFORMED, "tensor '%.300s': an initial model must be dense", sent.name);
    }
    if (!fa_model_add(upload->listed, &sent, err) ||
        (*wire->tied_to && !fa_check_tensor_name(wire->tied_to, err))) {
        return false;
    }
    bool ok =
        (!*wire->tied_to || json_object_set_new(upload->tied, sent.name, json_string(wire->tied_to)) == 0) &&
        (!wire->statistic || json_array_append_new(upload->statistics, json_string(sent.name)) == 0);
    return ok || fa_fail_memory(err);
}

static bool check_tie(const fa_model_upload *upload, const fa_tensor *tensor, const char *target,
                      fa_error *err)
{
    const fa_tensor *original = fa_model_find(upload->listed, target);
    if (!original || json_object_get(upload->tied, target)) {
        return fa_fail(
            err, FA_MALFORMED,
            "tensor '%.400s' is tied to '%.400s', which is not in the header with bytes of its own",
            tensor->name, target);
    }
    return (original->dtype == tensor->dtype && fa_tensor_same_shape(original, tensor)) ||
           fa_fail(err, FA_MALFORMED, "tensor '%.400s' is tied to '%.400s', which has another type or shape",
                   tensor->name, target);
}

static bool copy_untied(const fa_model_upload *upload, fa_model *model, fa_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < fa_model_count(upload->listed); i++) {
        const fa_tensor *tensor = &fa_model_tensors(upload->listed)[i];
        const char *target = json_string_value(json_object_get(upload->tied, tensor->name));
        ok = target ? check_tie(upload, tensor, target, err) : fa_model_add(model, tensor, err);
    }
    size_t count;
    const fa_text_pair *pairs = fa_model_metadata(upload->listed, &count);
    for (size_t i = 0; ok && i < count; i++) {
        ok = fa_model_set_metadata(model, pairs[i].key, pairs[i].value, err);
    }
    return ok;
}

/* A model that was published by another run has a record already, and the header adds to it. */
static json_t *merge_record(const fa_model_upload *upload, fa_error *err)
{
    json_t *record = fa_roles_parse(upload->listed, err);
    if (!record) {
        return NULL;
    }
    json_t *tied = json_object_get(record, FA_ROLES_TIED);
    json_t *statistics = json_object_get(record, FA_ROLES_STATISTICS);
    const char *name;
    const json_t *target;
    json_object_foreach (upload->tied, name, target) {
        json_object_del(tied, json_string_value(target)); /* to merge it into another would strand `name` */
    }
    int failed =
        tied ? json_object_update(tied, upload->tied) : json_object_set(record, FA_ROLES_TIED, upload->tied);
    if (upload->marks_statistics || json_array_size(upload->statistics) > 0) {
        failed |= json_is_array(statistics)
                      ? json_array_extend(statistics, upload->statistics)
                      : json_object_set(record, FA_ROLES_STATISTICS, upload->statistics);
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
static bool is_withheld(const fa_model_upload *upload, size_t tensor)
{
    return upload->takes_roles && upload->roles.of[tensor].local;
}

static uint64_t bytes_sent(const fa_model_upload *upload, size_t tensor)
{
    return is_withheld(upload, tensor) ? 0 : fa_tensor_dense_bytes(&fa_model_tensors(upload->model)[tensor]);
}

static bool assign_roles(fa_model_upload *upload, const fa_schema_rules *rules, fa_error *err)
{
    json_t *record = merge_record(upload, err);
    fa_roles *roles = &upload->roles;
    bool ok = record && fa_roles_add_withheld(upload->model, record, err) &&
              fa_roles_read(roles, upload->model, record, rules, err);
    for (size_t i = 0; ok && i < fa_model_count(upload->model); i++) {
        roles->of[i].withheld |= is_withheld(upload, i);
        upload->size += bytes_sent(upload, i);
    }
    /* A pulled file has bytes under every name. Its ties are kept until the values can be compared. */
    ok = ok &&
         (json_object_update(roles->tied, json_object_get(record, FA_ROLES_TIED)) == 0 ||
          fa_fail_memory(err)) &&
         fa_roles_store(roles, upload->model, err);
    json_decref(record);
    return ok;
}

static bool send_admission(const fa_model_upload *upload, fa_call *call, fa_error *err)
{
    size_t count = fa_model_count(upload->listed);
    Fedagg__V1__Admission admission = FEDAGG__V1__ADMISSION__INIT;
    admission.payload_bytes = upload->size;
    admission.withheld = calloc(count + 1, sizeof *admission.withheld);
    if (!admission.withheld) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; upload->takes_roles && i < count; i++) {
        if (fa_roles_find(&upload->roles, fa_model_tensors(upload->listed)[i].name)->local) {
            admission.withheld[admission.n_withheld++] = (uint32_t)i;
        }
    }
    fa_call_send_part(call, FEDAGG__V1__INIT_RESPONSE__ANSWER_ADMISSION, &admission.base);
    free(admission.withheld);
    return true;
}

static bool admit(fa_model_upload *upload, const fa_run_options *config, const fa_schema_rules *rules,
                  fa_call *call, fa_error *err)
{
    upload->model = fa_model_create(err);
    bool ok = upload->model && copy_untied(upload, upload->model, err) && assign_roles(upload, rules, err) &&
              fa_limits_check_header(config, &upload->roles, err) && fa_model_allocate(upload->model, err);
    upload->hasher = ok ? fa_hasher_create(err) : NULL;
    if (!upload->hasher || !send_admission(upload, call, err)) {
        fa_model_upload_clear(upload);
        err->code = err->code == FA_IO ? FA_STORAGE_FAILED : err->code; /* no room for a scratch file */
        return false;
    }
    fa_model_free(upload->listed);
    upload->listed = NULL;
    fa_call_allow(call, UINT64_MAX);
    return true;
}

bool fa_model_upload_describe(fa_model_upload *upload, const Fedagg__V1__InitHeader *header,
                              const fa_run_options *config, const fa_schema_rules *rules, fa_call *call,
                              fa_error *err)
{
    if (!upload->listed) {
        upload->listed = fa_model_create(err);
        upload->tied = json_object();
        upload->statistics = json_array();
    }
    upload->takes_roles |= header->takes_roles;
    upload->marks_statistics |= header->marks_statistics;
    bool ok = (upload->listed && upload->tied && upload->statistics) || fa_fail_memory(err);
    for (size_t i = 0; ok && i < header->n_tensors; i++) {
        const Fedagg__V1__Tensor *wire = header->tensors[i];
        uint64_t bytes = LISTED_TENSOR_BYTES + strlen(wire->name) + strlen(wire->tied_to) +
                         wire->n_shape * sizeof *wire->shape;
        ok = charge(upload, bytes, config->memory_limit, err) && list_tensor(upload, wire, err);
    }
    for (size_t i = 0; ok && i < header->n_metadata; i++) {
        const char *key = header->metadata[i]->key;
        const char *value = header->metadata[i]->value;
        ok = charge(upload, strlen(key) + strlen(value), config->memory_limit, err) &&
             fa_model_set_metadata(upload->listed, key, value, err);
    }
    return ok && (header->more || admit(upload, config, rules, call, err));
}

/* ---- The values */

bool fa_model_upload_read_message(fa_model_upload *upload, const Fedagg__V1__InitRequest *request,
                                  fa_error *err)
{
    if (request->part_case == FEDAGG__V1__INIT_REQUEST__PART_DIGEST && upload->model) {
        upload->has_digest = true;
        return fa_push_read_digest(request->digest, &upload->digest, err);
    }
    return request->part_case == FEDAGG__V1__INIT_REQUEST__PART_CHUNK ||
           fa_fail(err, FA_MALFORMED, "a message is empty or out of place");
}

bool fa_model_upload_read_bulk(fa_model_upload *upload, const uint8_t *data, size_t size, fa_error *err)
{
    if (!upload->model) {
        return fa_fail(err, FA_MALFORMED, "a chunk came before the end of the header");
    }
    if (size > upload->size - upload->received) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the header's tensors take %" PRIu64 " bytes, but more came",
                       upload->size);
    }
    fa_hasher_add(upload->hasher, data, size);
    upload->received += size;
    while (size > 0) {
        while (upload->within_tensor == bytes_sent(upload, upload->tensor)) {
            upload->tensor++;
            upload->within_tensor = 0;
        }
        size_t taken = fa_min(size, bytes_sent(upload, upload->tensor) - upload->within_tensor);
        char *values = (char *)fa_model_tensors(upload->model)[upload->tensor].values;
        fa_pager_copy(values + upload->within_tensor, data, taken);
        upload->within_tensor += taken;
        data += taken;
        size -= taken;
    }
    return true;
}

bool fa_model_upload_read_end(const fa_model_upload *upload, fa_error *err)
{
    if (!upload->model) {
        return fa_fail(err, FA_MALFORMED, "the stream ended before the end of the header");
    }
    if (upload->received != upload->size) {
        return fa_fail(err, FA_SIZE_MISMATCH,
                       "the header's tensors take %" PRIu64 " bytes, but only %" PRIu64 " came", upload->size,
                       upload->received);
    }
    return !upload->has_digest || fa_digest_equal(upload->digest, fa_hasher_digest(upload->hasher)) ||
           fa_fail(err, FA_DIGEST_MISMATCH, "the bytes that came do not have the client's digest");
}

/* Which tensors get a control variate depends on their values, so the header could not show that they fit. */
bool fa_model_upload_check(const fa_model_upload *upload, const fa_run_options *config,
                           const fa_factory *factory, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(&config->aggregate, factory);
    fa_model *model = fa_first_model(upload->model, &rules, err);
    fa_schema *schema = model ? fa_schema_create(model, &rules, err) : NULL;
    bool fits = schema && fa_limits_check(config, schema, err);
    fa_schema_free(schema);
    fa_model_free(model);
    return fits;
}

void fa_model_upload_clear(fa_model_upload *upload)
{
    fa_model_free(upload->listed);
    json_decref(upload->tied);
    json_decref(upload->statistics);
    fa_roles_clear(&upload->roles);
    fa_model_free(upload->model);
    fa_hasher_free(upload->hasher);
    *upload = (fa_model_upload){0};
}

void fa_model_upload_send_result(fa_call *call, const char *run_id, bool supplied)
{
    Fedagg__V1__InitResult result = FEDAGG__V1__INIT_RESULT__INIT;
    result.run_id = (char *)run_id;
    result.supplied = supplied;
    fa_call_send_part(call, FEDAGG__V1__INIT_RESPONSE__ANSWER_RESULT, &result.base);
}
