/* Push: an intake whose update is a client's, for the open round. */
#include "rpc/aggregator.h"
#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/intake.h"
#include "server/api/grpc/pause.h"
#include "server/api/grpc/topology.h"

static void label(const fa_intake *self)
{
    const fa_staged_update *update = self->upload.update;
    if (update) {
        fa_request_label(self->exchange.request, update->meta.client, update->meta.round);
    }
}

static bool begin(fa_intake *self, const Fedagg__V1__PushHeader *header, fa_error *err)
{
    const fa_service *service = self->exchange.service;
    const fa_run_slot *slot = self->exchange.slot;
    self->resume = header->resume;
    self->durable =
        slot->config->durability == FA_DURABLE_UPDATE && !service->topology->has_provisional_receipts;
    fa_name name;
    Fedagg__V1__PushHeader named = *header;
    named.client = name.text;
    bool may = fa_exchange_name(&self->exchange, header->client, &name, err);
    self->upload.update = may ? fa_push_read_meta(slot, &named, err) : NULL;
    label(self);
    return self->upload.update && fa_push_read_id(header, &self->id, err) &&
           (!header->partial_sum || fa_access_may_relay(&service->access, self->exchange.call, err));
}

static bool admit(fa_intake *self, fa_error *err)
{
    return fa_rule_admit(&fa_run_options_of(self->exchange.slot->run)->aggregate, self->upload.update,
                         &self->upload.at_fault, err);
}

static fa_actions precheck(fa_intake *self, bool knows_digest, fa_version **base, fa_error *err)
{
    fa_run *run = self->exchange.slot->run;
    bool is_current = fa_run_is_current(run, self->opened_at);
    fa_actions actions = fa_run_precheck(run, &self->upload.update->meta, knows_digest, base, err);
    if (!is_current && actions.verdict == FA_REFUSE &&
        (err->code == FA_FUTURE_ROUND || err->code == FA_WRONG_BASE || err->code == FA_RUN_FINISHED ||
         err->code == FA_NOT_SELECTED)) {
        fa_run_make_current(run);
        actions.verdict = FA_HOLD;
    }
    return fa_push_mind_pause(&self->exchange, actions);
}

/* A payload that has only been hashed cannot count, even if the update that it repeats no longer does. */
static fa_actions compare(fa_run *run, const fa_update_meta *meta, fa_error *err)
{
    fa_actions actions = fa_run_precheck(run, meta, true, NULL, err);
    if (actions.verdict == FA_PROCEED) {
        actions.verdict = FA_REFUSE;
        fa_fail(err, FA_UNAVAILABLE,
                "the update that this repeats has just been discarded, so send it again");
    }
    return actions;
}

static fa_actions offer(fa_intake *self, fa_error *err)
{
    label(self); /* by now the round is known */
    fa_run *run = self->exchange.slot->run;
    fa_staged_update *update = self->upload.update;
    return fa_push_mind_pause(&self->exchange, self->upload.base ? fa_run_submit(run, update, err)
                                                                 : compare(run, &update->meta, err));
}

static void *open_push(void *service, fa_call *call, fa_error *err)
{
    static const fa_intake_door door = {.exchange = FA_INTAKE_EXCHANGE("Push", fa_intake),
                                        .begin = begin,
                                        .admit = admit,
                                        .precheck = precheck,
                                        .offer = offer};
    return fa_intake_open(&door, service, call, err);
}

const fa_route fa_route_push = {&fa_method_push, &fa_intake_handler, open_push};
