#include "tests/fuzz/support/attempt.h"

#include <stdlib.h>

#include "clients/c/secure/wire.h"
#include "rpc/message.h"
#include "secure/context.h"
#include "server/run/secure/answer.h"
#include "server/store/secure_files.h"
#include "tests/fuzz/support/input.h"

static const char *const NAMES[FUZZ_SITES] = {"a", "b", "c", "d", "e"};
static fuzz_attempt attempt = {.basis.terms = {.range = 8, .max_weight = 100}};

/* ---- The daemon */

void fuzz_groups_init(fa_groups *groups)
{
    fa_groups_init(groups, &(fa_groups_rules){FUZZ_SITES, FUZZ_SITES, .timeout = 1, .phase_timeout = 1});
}

fa_groups_actions fuzz_groups_send(fa_groups *groups, fa_groups_event event)
{
    fa_error err = {0};
    fa_groups_actions actions = fa_groups_step(groups, &event, &err);
    if (actions.verdict == FA_GROUPS_REFUSE) {
        fuzz_check_refusal(&err);
    }
    for (size_t i = 0; actions.store && i < groups->group_count; i++) {
        const fa_group *group = groups->groups[i];
        fa_groups_event stored = {FA_GROUPS_STORED, .number = group->number, .revision = group->revision};
        fa_groups_step(groups, &stored, NULL);
    }
    return actions;
}

void fuzz_groups_upload(fa_groups *groups)
{
    for (size_t i = 0; i < FUZZ_SITES - 1; i++) {
        const fa_group *group = fa_groups_of(groups, NAMES[i]);
        fa_groups_event event = {FA_GROUPS_UPLOAD_SUBMIT, .client = NAMES[i],
                                 .attempt = group ? group->attempt : 0};
        if (fuzz_groups_send(groups, event).verdict == FA_GROUPS_PROCEED) {
            event.kind = FA_GROUPS_UPLOAD_STORED;
            fuzz_groups_send(groups, event);
        }
    }
}

static void pack_answer(void *packed, const Fedagg__V1__SecureResponse *answer)
{
    fa_error err = {0};
    fuzz_require_ok(fa_message_pack(&answer->base, packed, &err), &err);
}

static bool pass_on(fa_groups *groups, const fa_secure_message *message, ProtobufCBinaryData *answer)
{
    fa_groups_event event = {message->kind,
                             .client = message->client,
                             .ready_id = message->ready_id,
                             .attempt = message->attempt,
                             .phase = message->phase,
                             .message = message->bytes};
    fa_groups_actions actions = fuzz_groups_send(groups, event);
    if (actions.verdict == FA_GROUPS_PROCEED) {
        fa_answer_step(message, actions.group, actions.member, pack_answer, answer);
    }
    return actions.verdict != FA_GROUPS_REFUSE;
}

bool fuzz_groups_take(fa_groups *groups, size_t site, ProtobufCBinaryData request, bool is_trusted,
                      ProtobufCBinaryData *answer)
{
    *answer = (ProtobufCBinaryData){0};
    Fedagg__V1__SecureRequest *wire = fedagg__v1__secure_request__unpack(NULL, request.len, request.data);
    if (!wire) {
        return false;
    }
    fa_secure_message message;
    fa_error err = {0};
    bool is_sound = fa_secure_message_read(&message, wire, NAMES[site], &err) &&
                    (is_trusted || fa_secure_message_check(&message, groups, &attempt.basis, &err));
    if (!is_sound) {
        fuzz_check_refusal(&err);
    }
    bool is_taken = is_sound && pass_on(groups, &message, answer);
    fa_secure_message_clear(&message);
    fedagg__v1__secure_request__free_unpacked(wire, NULL);
    return is_taken;
}

/* ---- The sites */

/* A site, with all that its next request may point to. */
typedef struct {
    size_t index;
    fa_site *site;
    Fedagg__V1__SecureRequest request;
    Fedagg__V1__Ready ready;
    Fedagg__V1__Advert advert;
    Fedagg__V1__SealedShares shares;
    Fedagg__V1__RevealedShares unmask;
    fa_sealed_list sealed;
    fa_signature signature;
    fa_revealed_shares revealed;
    fa_wire_list rooms[2];
} actor;

static const fa_signing_key *find_peer(const void *peers, const char *name)
{
    (void)peers;
    size_t index = (size_t)(*name - 'a');
    return index < FUZZ_SITES && !name[1] ? &attempt.adverts[index].signing_key : NULL;
}

static bool advertise(actor *self, const Fedagg__V1__Group *group, fa_error *err)
{
    static const fa_site_limits limits = {FA_GROUP_MIN, find_peer, .max_range = 8, .max_weight_share = 0.9};
    fa_site_setup *setup = &attempt.setups[self->index];
    *setup = (fa_site_setup){NAMES[self->index], fa_signer_generate(err), &limits,
                             .terms = attempt.basis.terms, .weight = (double)self->index + 1};
    if (!setup->signer ||
        !fa_hash_attempt(&attempt.basis.round_context, group->number, group->attempt, &setup->context, err)) {
        return false;
    }
    self->site = fa_site_create(setup, err);
    if (self->site) {
        attempt.adverts[self->index] = *fa_site_advert(self->site);
        self->advert = fa_advert_to_wire(fa_site_advert(self->site));
    }
    self->request.attempt = group->attempt;
    self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_ADVERT;
    self->request.advert = &self->advert;
    return self->site != NULL;
}

static bool share(actor *self, const Fedagg__V1__Adverts *wire, fa_error *err)
{
    fa_advert adverts[FA_GROUP_MAX];
    bool ok = fa_adverts_from_wire(wire, adverts, err) &&
              fa_site_share(self->site, adverts, wire->n_adverts, &self->sealed, err);
    self->shares = fa_sealed_to_wire(&self->sealed, self->rooms);
    self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_SHARE;
    self->request.share = &self->shares;
    return ok;
}

static bool upload(actor *self, const Fedagg__V1__SealedShares *wire, fa_error *err)
{
    if (self->index == FUZZ_SITES - 1) {
        self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_LEAVE;
        self->request.leave = (char *)"it is out of memory";
        return true;
    }
    fa_site_masks masks;
    uint64_t word = 1;
    bool ok =
        fa_sealed_from_wire(wire, &self->sealed, err) && fa_site_mask(self->site, &self->sealed, &masks, err);
    fa_mask_cipher *cipher = ok ? fa_mask_cipher_create(masks.masks, masks.count, err) : NULL;
    ok = cipher && fa_mask_cipher_apply(cipher, FA_CHECK_STREAM, 0, sizeof word, &word, 1, err);
    fa_mask_cipher_free(cipher);
    attempt.check_sum += word;
    self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_UPLOADED;
    self->request.uploaded = true;
    return ok;
}

static bool confirm(actor *self, const Fedagg__V1__Survivors *wire, fa_error *err)
{
    fa_site_list survivors;
    bool ok = fa_survivors_from_wire(wire, &survivors, err) &&
              fa_site_confirm(self->site, &survivors, &self->signature, err);
    self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_CONFIRM;
    self->request.confirm = (ProtobufCBinaryData){self->signature.size, self->signature.bytes};
    return ok;
}

static bool unmask(actor *self, const Fedagg__V1__Confirmations *wire, fa_error *err)
{
    fa_signature_list confirmations;
    bool ok = fa_confirmations_from_wire(wire, &confirmations, err) &&
              fa_site_unmask(self->site, &confirmations, &self->revealed, err);
    self->unmask = fa_revealed_to_wire(&self->revealed, self->rooms);
    self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_UNMASK;
    self->request.unmask = &self->unmask;
    return ok;
}

static bool react(actor *self, const Fedagg__V1__SecureResponse *answer, fa_error *err)
{
    switch (answer->answer_case) {
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_GROUP:
        return advertise(self, answer->group, err);
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_ADVERTS:
        return share(self, answer->adverts, err);
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_SHARES:
        return upload(self, answer->shares, err);
    case FEDAGG__V1__SECURE_RESPONSE__ANSWER_SURVIVORS:
        return confirm(self, answer->survivors, err);
    default:
        return unmask(self, answer->confirmations, err);
    }
}

static void make_request(actor *self, size_t step)
{
    fa_error err = {0};
    if (step == 0) {
        fedagg__v1__secure_request__init(&self->request);
        fedagg__v1__ready__init(self->request.ready = &self->ready);
        self->request.round = 1;
        self->request.step_case = FEDAGG__V1__SECURE_REQUEST__STEP_READY;
        self->ready.round_context =
            (ProtobufCBinaryData){sizeof(fa_sha256), attempt.basis.round_context.bytes};
    } else {
        ProtobufCBinaryData packed = attempt.answers[step - 1][self->index];
        if (packed.len == 0) {
            return;
        }
        Fedagg__V1__SecureResponse *answer =
            fedagg__v1__secure_response__unpack(NULL, packed.len, packed.data);
        fuzz_require_ok(answer && react(self, answer, &err), &err);
        fedagg__v1__secure_response__free_unpacked(answer, NULL);
    }
    fuzz_require_ok(fa_message_pack(&self->request.base, &attempt.requests[step][self->index], &err), &err);
}

/* Each request is sent twice: the second time, its phase has ended. */
static void record_step(fa_groups *groups, actor *actors, size_t step)
{
    for (size_t i = 0; i < FUZZ_SITES; i++) {
        make_request(&actors[i], step);
    }
    if (step == 1 + FA_GROUP_UPLOAD) {
        fuzz_groups_upload(groups);
    }
    for (size_t turn = 0; turn < (size_t)2 * FUZZ_SITES; turn++) {
        size_t i = turn % FUZZ_SITES;
        free(attempt.answers[step][i].data);
        bool is_taken =
            attempt.requests[step][i].len == 0 ||
            fuzz_groups_take(groups, i, attempt.requests[step][i], false, &attempt.answers[step][i]);
        fuzz_require(is_taken, "an honest request is taken");
    }
    fa_error err = {0};
    fa_group_record *record = fa_group_record_create(groups->groups[0], &err);
    fuzz_require_ok(record && fa_message_pack(&record->base, &attempt.records[step], &err), &err);
    fa_group_record_free(record);
}

const fuzz_attempt *fuzz_attempt_get(void)
{
    static actor actors[FUZZ_SITES];
    if (!actors[0].site) {
        fa_groups groups;
        fuzz_groups_init(&groups);
        for (size_t i = 0; i < FUZZ_SITES; i++) {
            actors[i].index = i;
        }
        for (size_t step = 0; step < FUZZ_STEPS; step++) {
            record_step(&groups, actors, step);
        }
        fa_groups_clear(&groups);
    }
    return &attempt;
}
