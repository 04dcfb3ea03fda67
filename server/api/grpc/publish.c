/* Publish: an intake whose update is an admin's result for a closed round. */
#include "server/api/grpc/intake.h"
#include "server/run/external_source.h"

typedef struct {
    fa_intake intake;
    uint64_t seal;
} publish_call;

static bool begin(fa_intake *intake, const Fedagg__V1__PushHeader *header, fa_error *err)
{
    const fa_run_slot *slot = intake->exchange.slot;
    const fa_run *run = fa_slot_find_run(slot, header->run_id, err);
    if (!run || !fa_run_check_external(run, err)) {
        return false;
    }
    Fedagg__V1__PushHeader result = *header;
    result.client = "admin";
    result.partial_sum = NULL;
    result.weighting_case = FEDAGG__V1__PUSH_HEADER__WEIGHTING_WEIGHT;
    result.weight = header->n_tensors > 0 || header->more ? 1 : 0; /* with no tensors, the model stays */
    ((publish_call *)intake)->seal = header->seal;
    intake->durable = true;
    intake->upload.update = fa_push_read_meta(slot, &result, err);
    return intake->upload.update != NULL;
}

static fa_round_actions precheck(fa_intake *intake, bool knows_digest, fa_version **base, fa_error *err)
{
    return fa_run_precheck_result(intake->exchange.slot->run, &intake->upload.update->meta,
                                  ((publish_call *)intake)->seal, knows_digest, base, err);
}

static fa_round_actions submit(fa_intake *intake, fa_error *err)
{
    return fa_run_submit_result(intake->exchange.slot->run, intake->upload.update,
                                ((publish_call *)intake)->seal, err);
}

static const fa_intake_type type = {.exchange = FA_INTAKE_EXCHANGE("Publish", publish_call),
                                    .begin = begin,
                                    .precheck = precheck,
                                    .submit = submit};
const fa_route fa_route_publish = FA_EXCHANGE_ROUTE(fa_method_publish, type.exchange);
