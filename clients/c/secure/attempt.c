#include "clients/c/secure/attempt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/exchange.h"
#include "clients/c/push.h"
#include "clients/c/secure/masker.h"
#include "clients/c/secure/state.h"
#include "clients/c/secure/wire.h"
#include "core/checked.h"
#include "core/text.h"
#include "secure/context.h"

#define STEP(name) FEDAGG__V1__SECURE_REQUEST__STEP_##name
#define ANSWER(name) FEDAGG__V1__SECURE_RESPONSE__ANSWER_##name

/* Each phase returns whether the next one follows. If not, either `has_outcome` is set, or the error is. */
typedef struct {
    fa_client_call exchange;
    const fa_attempt_plan *plan;
    fa_attempt_result *result;
    bool has_outcome;

    Fedagg__V1__SecureRequest request;
    fa_kept kept;
    const Fedagg__V1__SecureResponse *answer; /* the last, which is in `kept` */

    fa_site *site;
    fa_advert adverts[FA_GROUP_MAX];
    fa_sealed_list sealed;
    fa_signature_list confirmations;
    fa_revealed_shares revealed;
    fa_wire_list room[2];
} attempt;

/* ---- Calls */

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    attempt *self = FA_OWNER(exchange, attempt, exchange);
    const Fedagg__V1__SecureResponse *response = (const Fedagg__V1__SecureResponse *)message;
    exchange->progressed = true;
    if (!self->request.no_wait &&
        (response->answer_case == ANSWER(HEARTBEAT) || response->answer_case == ANSWER(_NOT_SET))) {
        return true;
    }
    self->answer = fa_keep_message(&self->kept, message, err);
    exchange->answered = self->answer != NULL;
    return exchange->answered;
}

/* Sends `request`, and notes the outcome if that is the answer. */
static bool call(attempt *self, fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_secure_step, .on_message = on_message};
    self->exchange = (fa_client_call){self->plan->client, &steps, &self->request.base};
    if (!fa_client_call_run(&self->exchange, err)) {
        return false;
    }
    self->has_outcome = self->answer->answer_case == ANSWER(OUTCOME);
    if (self->has_outcome) {
        self->result->state = self->answer->outcome->state;
        snprintf(self->result->reason, sizeof self->result->reason, "%s", self->answer->outcome->reason);
        fa_text_scrub(self->result->reason);
    }
    return true;
}

/* Sends one step, whose member of `request` is set, and returns whether the wanted answer came. */
static bool ask(attempt *self, Fedagg__V1__SecureRequest__StepCase step,
                Fedagg__V1__SecureResponse__AnswerCase wanted, fa_error *err)
{
    self->request.step_case = step;
    return call(self, err) && !self->has_outcome &&
           (self->answer->answer_case == wanted ||
            fa_fail(err, FA_MALFORMED, "the server answered with a message of another phase"));
}

/* The group then need not wait for this site's deadline. One try is enough, since that deadline remains. */
static void leave(attempt *self, const fa_error *why)
{
    fa_client *client = self->plan->client;
    char reason[FA_MAX_LEAVE_REASON + 1];
    snprintf(reason, sizeof reason, "%.*s", FA_MAX_LEAVE_REASON, why->message);
    fa_text_scrub(reason);
    self->request.step_case = STEP(LEAVE);
    self->request.leave = reason;
    self->request.no_wait = true;
    uint64_t patience = client->patience;
    client->patience = 0;
    fa_error ignored;
    call(self, &ignored);
    client->patience = patience;
    self->request.leave = NULL;
}

/* ---- Phases */

/* Records a choice that the site must make only once, and fails with that message if it has been made. */
static bool record_once(attempt *self, const fa_sha256 *entry, fa_code code, const char *message,
                        fa_error *err)
{
    bool is_new;
    return fa_site_record_add(&self->plan->client->secure->record, entry, &is_new, err) &&
           (is_new || fa_fail(err, code, "%s", message));
}

static bool join(attempt *self, const Fedagg__V1__Group *group, fa_error *err)
{
    const fa_attempt_plan *plan = self->plan;
    fa_site_setup setup = {plan->client->options.name, plan->signer, &plan->client->secure->limits,
                           .terms = plan->terms, .weight = plan->update->weight};
    fa_sha256 entry;
    self->request.attempt = group->attempt;
    if ((group->attempt != 0 || fa_fail(err, FA_MALFORMED, "the server gave a group with no attempt")) &&
        fa_hash_attempt(&plan->round_context, group->number, group->attempt, &setup.context, err) &&
        fa_record_entry_of_attempt(&setup.context, &entry, err) &&
        record_once(self, &entry, FA_MALFORMED,
                    "the server replayed an attempt that this site has been given before", err)) {
        self->site = fa_site_create(&setup, err);
    }
    return self->site != NULL;
}

static bool be_ready(attempt *self, fa_error *err)
{
    const fa_sha256 *context = &self->plan->round_context;
    Fedagg__V1__Ready ready = FEDAGG__V1__READY__INIT;
    ready.round_context = (ProtobufCBinaryData){sizeof context->bytes, (uint8_t *)context->bytes};
    self->request.ready = &ready;
    bool ok = fa_secure_random(&ready.ready_id, sizeof ready.ready_id, err) &&
              ask(self, STEP(READY), ANSWER(GROUP), err) && join(self, self->answer->group, err);
    self->request.ready = NULL;
    return ok;
}

static bool advertise(attempt *self, fa_error *err)
{
    Fedagg__V1__Advert advert = fa_advert_to_wire(fa_site_advert(self->site));
    self->request.advert = &advert;
    bool ok = ask(self, STEP(ADVERT), ANSWER(ADVERTS), err);
    self->request.advert = NULL;
    return ok;
}

static bool share(attempt *self, fa_error *err)
{
    const Fedagg__V1__Adverts *adverts = self->answer->adverts;
    if (!fa_adverts_from_wire(adverts, self->adverts, err) ||
        !fa_site_share(self->site, self->adverts, adverts->n_adverts, &self->sealed, err)) {
        return false;
    }
    Fedagg__V1__SealedShares shares = fa_sealed_to_wire(&self->sealed, self->room);
    self->request.share = &shares;
    bool ok = ask(self, STEP(SHARE), ANSWER(SHARES), err);
    self->request.share = NULL;
    return ok;
}

static fa_masker *make_masker(attempt *self, fa_error *err)
{
    const fa_attempt_plan *plan = self->plan;
    fa_site_masks masks;
    bool ok = fa_sealed_from_wire(self->answer->shares, &self->sealed, err) &&
              fa_site_mask(self->site, &self->sealed, &masks, err);
    self->result->has_damaged_share = !ok && err->code == FA_CORRUPT;
    fa_masker *masker =
        ok ? fa_masker_create(plan->delta, &masks, plan->update->weight, plan->terms.is_private, err) : NULL;
    fa_secure_erase(&masks, sizeof masks);
    return masker;
}

/* The push checked the record before Ready, so only another process can have got there first. */
static bool record_upload(attempt *self, fa_error *err)
{
    const fa_attempt_plan *plan = self->plan;
    self->result->has_masked = true;
    return record_once(self, &plan->round_entry, FA_UNSAFE,
                       "another process of this site has made a masked upload in this round", err) &&
           (!plan->update_entry || record_once(self, plan->update_entry, FA_UNSAFE,
                                               "another process of this site has masked this update", err));
}

static bool push_words(attempt *self, fa_masker *masker, fa_error *err)
{
    fa_update update = *self->plan->update;
    update.tensors = fa_masker_tensors(masker);
    update.tensor_count = self->plan->delta->count;
    Fedagg__V1__MaskedUpdate masked = FEDAGG__V1__MASKED_UPDATE__INIT;
    masked.attempt = self->request.attempt;
    masked.check_word = fa_masker_check_word(masker);
    return fa_client_upload(self->plan->client, &update, &masked, fa_masker_source(masker), err);
}

static bool upload(attempt *self, fa_error *err)
{
    fa_masker *masker = make_masker(self, err);
    self->result->has_receipt = masker && record_upload(self, err) && push_words(self, masker, err);
    fa_masker_free(masker);
    self->request.uploaded = true;
    return self->result->has_receipt && ask(self, STEP(UPLOADED), ANSWER(SURVIVORS), err);
}

static bool confirm(attempt *self, fa_error *err)
{
    fa_site_list survivors;
    fa_signature signature;
    if (!fa_survivors_from_wire(self->answer->survivors, &survivors, err) ||
        !fa_site_confirm(self->site, &survivors, &signature, err)) {
        return false;
    }
    self->request.confirm = (ProtobufCBinaryData){signature.size, signature.bytes};
    bool ok = ask(self, STEP(CONFIRM), ANSWER(CONFIRMATIONS), err);
    self->request.confirm = (ProtobufCBinaryData){0};
    return ok;
}

static void unmask(attempt *self, fa_error *err)
{
    if (fa_confirmations_from_wire(self->answer->confirmations, &self->confirmations, err) &&
        fa_site_unmask(self->site, &self->confirmations, &self->revealed, err)) {
        Fedagg__V1__RevealedShares shares = fa_revealed_to_wire(&self->revealed, self->room);
        self->request.unmask = &shares;
        ask(self, STEP(UNMASK), ANSWER(OUTCOME), err);
        self->request.unmask = NULL;
    }
}

/* A refusal of the upload for one of these reasons only says that the site is out of its group. The answer
 * to `leave` says why. */
static bool is_out_of_group(const attempt *self, const fa_error *err)
{
    return fa_client_refusal(self->plan->client) &&
           (err->code == FA_NOT_SELECTED || err->code == FA_STALE_ROUND || err->code == FA_RUN_FINISHED);
}

static bool run_phases(attempt *self, fa_error *err)
{
    if (be_ready(self, err) && advertise(self, err) && share(self, err) && upload(self, err) &&
        confirm(self, err)) {
        unmask(self, err);
    }
    if (self->has_outcome) {
        return true;
    }
    if (self->request.attempt != 0 && err->code != FA_UNAVAILABLE) {
        leave(self, err);
    }
    if (self->result->has_damaged_share) {
        self->result->state = FEDAGG__V1__OUTCOME__STATE__START_AGAIN;
        snprintf(self->result->reason, sizeof self->result->reason, "%.255s", err->message);
        return true;
    }
    return self->has_outcome && is_out_of_group(self, err);
}

bool fa_attempt_run(const fa_attempt_plan *plan, fa_attempt_result *result, fa_error *err)
{
    *result = (fa_attempt_result){0};
    attempt *self = calloc(1, sizeof *self);
    if (!self) {
        return fa_fail_memory(err);
    }
    self->plan = plan;
    self->result = result;
    fedagg__v1__secure_request__init(&self->request);
    self->request.client = (char *)plan->client->options.name;
    self->request.run_id = (char *)plan->update->run_id;
    self->request.round = plan->update->round;
    bool ok = run_phases(self, err);
    fa_site_free(self->site);
    fa_kept_clear(&self->kept);
    fa_secure_erase(&self->revealed, sizeof self->revealed);
    free(self);
    return ok;
}
