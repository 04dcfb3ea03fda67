/* Push: an intake whose update is a client's, for the open round. */
#include "server/aggregate/rules/rule.h"
#include "server/api/grpc/intake.h"

#include "server/run/topology.h"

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
        slot->config->durability == FA_DURABLE_UPDATE && !slot->host->topology->has_provisional_receipts;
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

/* A push waits on its call through a pause, so that it uses up none of its client's patience. So does one
 * whose client has had its place in an asynchronous round. This sends heartbeats meanwhile, and returns
 * `actions`. */
static fa_round_actions wait_through_pause(fa_exchange *exchange, fa_round_actions actions)
{
    if (actions.verdict != FA_WAIT || !(actions.paused || actions.next_round)) {
        exchange->heartbeat_at = 0;
        return actions;
    }
    uint64_t now = fa_now();
    if (now < exchange->heartbeat_at) {
        return actions;
    }
    if (exchange->heartbeat_at > 0) { /* every command pauses the round for a moment */
        Fedagg__V1__PushResponse heartbeat = FEDAGG__V1__PUSH_RESPONSE__INIT;
        heartbeat.paused = actions.paused;
        fa_call_send(exchange->call, &heartbeat.base);
    }
    exchange->heartbeat_at = now + FA_HEARTBEAT_INTERVAL;
    return actions;
}

static fa_round_actions precheck(fa_intake *self, bool knows_digest, fa_version **base, fa_error *err)
{
    fa_run *run = self->exchange.slot->run;
    bool is_current = fa_run_is_current(run, self->opened_at);
    fa_round_actions actions = fa_run_precheck(run, &self->upload.update->meta, knows_digest, base, err);
    if (!is_current && actions.verdict == FA_REFUSE &&
        (err->code == FA_FUTURE_ROUND || err->code == FA_WRONG_BASE || err->code == FA_RUN_FINISHED ||
         err->code == FA_NOT_SELECTED || err->code == FA_PAUSED)) {
        fa_run_make_current(run);
        actions.verdict = FA_WAIT;
    }
    return wait_through_pause(&self->exchange, actions);
}

/* A payload that has only been hashed cannot count, even if the update that it repeats no longer does. */
static fa_round_actions compare(fa_run *run, const fa_update_meta *meta, fa_error *err)
{
    fa_round_actions actions = fa_run_precheck(run, meta, true, NULL, err);
    if (actions.verdict == FA_PROCEED) {
        actions.verdict = FA_REFUSE;
        fa_fail(err, FA_UNAVAILABLE,
                "the update that this repeats has just been discarded, so send it again");
    }
    return actions;
}

static fa_round_actions submit(fa_intake *self, fa_error *err)
{
    label(self); /* by now the round is known */
    fa_run *run = self->exchange.slot->run;
    fa_staged_update *update = self->upload.update;
    return wait_through_pause(&self->exchange, self->upload.base ? fa_run_submit(run, update, err)
                                                                 : compare(run, &update->meta, err));
}

static const fa_intake_type type = {.exchange = FA_INTAKE_EXCHANGE("Push", fa_intake),
                                    .begin = begin,
                                    .admit = admit,
                                    .precheck = precheck,
                                    .submit = submit};
const fa_route fa_route_push = FA_EXCHANGE_ROUTE(fa_method_push, type.exchange);
