#include "server/service/supply.h"

#include <inttypes.h>
#include <string.h>

#include "server/model/first.h"
#include "server/plan.h"
#include "server/rules/rule.h"
#include "server/service/push_wire.h"

static bool admit(fa_supply *supply, const fa_config *config, fa_call *call, fa_error *err)
{
    fa_schema_rules rules = fa_rules_for_schema(config, NULL);
    bool is_usable =
        fa_schema_check(supply->model, &rules, err) && fa_plan_check_fits(supply->model, &rules, err);
    supply->values = is_usable ? fa_model_allocate(supply->model, err) : NULL;
    if (!supply->values) {
        return false;
    }
    Fedagg__V1__Admission admission = FEDAGG__V1__ADMISSION__INIT;
    admission.payload_bytes = fa_model_bytes(supply->model);
    Fedagg__V1__InitResponse response = FEDAGG__V1__INIT_RESPONSE__INIT;
    response.answer_case = FEDAGG__V1__INIT_RESPONSE__ANSWER_ADMISSION;
    response.admission = &admission;
    fa_call_send(call, &response.base);
    fa_call_allow(call, UINT64_MAX);
    return true;
}

bool fa_supply_describe(fa_supply *supply, const Fedagg__V1__InitHeader *header, const fa_config *config,
                        fa_call *call, fa_error *err)
{
    supply->model = supply->model ? supply->model : fa_model_create(err);
    bool ok = supply->model != NULL;
    for (size_t i = 0; ok && i < header->n_tensors; i++) {
        fa_tensor sent = fa_tensor_from_wire(header->tensors[i]);
        ok = sent.layout == FA_DENSE
                 ? fa_model_add(supply->model, &sent, err)
                 : fa_fail(err, FA_MALFORMED, "tensor '%.300s': an initial model must be dense", sent.name);
    }
    for (size_t i = 0; ok && i < header->n_metadata; i++) {
        ok = fa_model_set_metadata(supply->model, header->metadata[i]->key, header->metadata[i]->value, err);
    }
    return ok && (header->more || admit(supply, config, call, err));
}

bool fa_supply_read_message(fa_supply *supply, const Fedagg__V1__InitRequest *request, fa_error *err)
{
    if (request->part_case == FEDAGG__V1__INIT_REQUEST__PART_DIGEST && supply->values) {
        supply->has_digest = true;
        return fa_push_read_digest(request->digest, &supply->digest, err);
    }
    return request->part_case == FEDAGG__V1__INIT_REQUEST__PART_CHUNK ||
           fa_fail(err, FA_MALFORMED, "a message is empty or out of place");
}

bool fa_supply_read_bulk(fa_supply *supply, const uint8_t *data, size_t size, fa_error *err)
{
    if (!supply->values) {
        return fa_fail(err, FA_MALFORMED, "a chunk came before the end of the header");
    }
    if (size > fa_model_bytes(supply->model) - supply->received) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the header's tensors take %" PRIu64 " bytes, but more came",
                       fa_model_bytes(supply->model));
    }
    memcpy(supply->values + supply->received, data, size);
    supply->received += size;
    return true;
}

bool fa_supply_read_end(const fa_supply *supply, fa_error *err)
{
    if (!supply->values) {
        return fa_fail(err, FA_MALFORMED, "the stream ended before the end of the header");
    }
    return supply->received == fa_model_bytes(supply->model) ||
           fa_fail(err, FA_SIZE_MISMATCH,
                   "the header's tensors take %" PRIu64 " bytes, but only %" PRIu64 " came",
                   fa_model_bytes(supply->model), supply->received);
}

bool fa_supply_check(const fa_supply *supply, const fa_config *config, const fa_factory *factory,
                     fa_error *err)
{
    if (supply->has_digest &&
        !fa_digest_equal(supply->digest, fa_digest_of(supply->values, supply->received))) {
        return fa_fail(err, FA_DIGEST_MISMATCH, "the bytes that came do not have the client's digest");
    }
    /* Which tensors get a control variate depends on their values, so this cannot be told from the header. */
    fa_schema_rules rules = fa_rules_for_schema(config, factory);
    if (!rules.has_controls) {
        return true;
    }
    fa_model *model = fa_first_model(supply->model, &rules, err);
    bool fits = model && fa_plan_check_fits(model, &rules, err);
    fa_model_free(model);
    return fits;
}

void fa_supply_clear(fa_supply *supply)
{
    fa_model_free(supply->model);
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
