#include "clients/c/secure/masked_push.h"

#include <inttypes.h>
#include <string.h>

#include "clients/c/download.h"
#include "clients/c/push.h"
#include "clients/c/secure/attempt.h"
#include "clients/c/secure/offer.h"
#include "clients/c/secure/state.h"
#include "clients/c/secure/version.h"
#include "core/weight.h"

enum {
    MAX_ATTEMPTS = 64
};

typedef struct {
    fa_attempt_plan plan;
    fa_update pushed; /* as the server sees it, but for the tensors */
    fa_round_description round;
    fa_fetched downloaded; /* the base, if the caller gave none */
    fa_delta_set delta;
    fa_sha256 update_entry;
    fa_signer *own_signer; /* if the site has no key */
} masked_push;

/* ---- Ending without a masked upload that counts */

static bool abstain(const masked_push *self, fa_error *err)
{
    fa_update nothing = {.run_id = self->pushed.run_id, .round = self->pushed.round};
    return fa_client_upload(self->plan.client, &nothing, NULL, NULL, err);
}

/* Its code is that of a late update, after which a training loop goes on. */
static bool fail_left_out(const masked_push *self, const char *why, fa_error *err)
{
    fa_error_set(err, FA_STALE_ROUND, "the update was left out of round %" PRIu64 ": %s", self->pushed.round,
                 *why ? why : "its group failed");
    return fa_client_refuse(self->plan.client, self->pushed.round, FA_LEFT_OUT, err);
}

/* The abstention keeps the round from waiting for this site. */
static bool sit_out(const masked_push *self, fa_error *err)
{
    return abstain(self, err) &&
           fail_left_out(self, "this site has made its one masked upload in that round, so it abstains", err);
}

/* ---- Preparing */

static bool check_request(const masked_push *self, const fa_update *update, fa_error *err)
{
    const fa_client *client = self->plan.client;
    if (!client->known.listed) {
        fa_run_id wanted;
        const char *served = client->secure->run.text;
        if (*served &&
            !(fa_run_id_set(&wanted, update->run_id, err) && fa_run_id_adopt(&wanted, served, err))) {
            return false;
        }
        return fa_fail(err, FA_NO_MODEL, "the server has no model for run '%s'", update->run_id);
    }
    if (update->round == 0) {
        return fa_fail(err, FA_RUN_FINISHED, "the run has finished");
    }
    if (!(update->weight >= FA_MIN_WEIGHT && update->weight <= FA_MAX_WEIGHT)) {
        return fa_fail(err, FA_BAD_WEIGHT, "the weight is %g, and must be 0, or from 2^-32 to 2^53",
                       update->weight);
    }
    return update->tensor_count > 0 ||
           fa_fail(err, FA_SIZE_MISMATCH, "the update has a weight, and no tensors");
}

/* A pinned site's context must be of the model that it trained on, and not of one that the server gives it
 * afterwards. So it takes the caller's, or one that has the hash which it noted before the training. */
static const fa_model *find_base(masked_push *self, uint64_t version, const fa_model *base, fa_error *err)
{
    fa_client *client = self->plan.client;
    const fa_secure_state *state = client->secure;
    bool was_pulled =
        strcmp(state->pulled_run.text, self->round.run_id) == 0 && state->pulled_version == version;
    if (!base && state->is_pinned && !was_pulled) {
        fa_error_set(err, FA_INVALID,
                     "a site with peers must pull all of version %" PRIu64 " before it trains, or give the "
                     "model that it trained from",
                     version);
        return NULL;
    }
    if (!base &&
        fa_client_download(client, &(fa_wanted){&client->known.run, version}, &self->downloaded, err)) {
        base = self->downloaded.model;
    }
    bool ok = base && fa_version_hash(&client->known, base, &self->round.version, err) &&
              (!state->is_pinned || fa_version_check_covers(&client->known, base, err)) &&
              (!was_pulled || fa_sha256_equal(&self->round.version, &state->pulled_hash) ||
               fa_fail(err, FA_UNSAFE, "the base model is not version %" PRIu64 " as this site pulled it",
                       version));
    return ok ? base : NULL;
}

static bool check_update_is_new(masked_push *self, fa_error *err)
{
    const fa_secure_state *state = self->plan.client->secure;
    if (!state->is_pinned) {
        return true;
    }
    bool was_masked;
    self->plan.update_entry = &self->update_entry;
    return fa_delta_set_entry(&self->delta, &self->update_entry, err) &&
           fa_site_record_has(&state->record, &self->update_entry, &was_masked, err) &&
           (!was_masked ||
            fa_fail(err, FA_UNSAFE,
                    "this site has masked an identical update before, and two sums with the "
                    "same update could expose it; train again, or abstain with a weight of 0"));
}

static bool find_signer(masked_push *self, fa_error *err)
{
    self->plan.signer = self->plan.client->route.signer;
    if (!self->plan.signer) {
        self->plan.signer = self->own_signer = fa_signer_generate(err);
    }
    return self->plan.signer != NULL;
}

static bool prepare(masked_push *self, const fa_update *update, const fa_model *base, fa_error *err)
{
    fa_client *client = self->plan.client;
    uint64_t version;
    if (!fa_client_find_offer(client, &self->round, &version, err)) {
        return false;
    }
    if (update->has_base_version && update->base_version != version) {
        return fa_fail(err, FA_WRONG_BASE, "round %" PRIu64 " trains on version %" PRIu64 ", not %" PRIu64,
                       update->round, version, update->base_version);
    }
    self->plan.terms = self->round.terms;
    self->pushed.weight = fa_advert_weight(&self->round.terms, update->weight);
    base = find_base(self, version, base, err);
    return base && fa_hash_round(&self->round, &self->plan.round_context, err) &&
           fa_delta_set_init(&self->delta, update, &client->known, base, &self->round.terms, err) &&
           check_update_is_new(self, err) && find_signer(self, err);
}

/* ---- Attempts */

static bool conclude(const masked_push *self, const fa_attempt_result *result, fa_error *err)
{
    if (result->state == FEDAGG__V1__OUTCOME__STATE__COUNTED) {
        return result->has_receipt ||
               fa_fail(err, FA_ALREADY_COUNTED,
                       "round %" PRIu64 " has already counted an upload from this site", self->pushed.round);
    }
    if (result->state == FEDAGG__V1__OUTCOME__STATE__START_AGAIN) {
        abstain(self, err); /* if this fails, the round's timeout remains */
    }
    return fail_left_out(self, result->reason, err);
}

static bool run_attempts(const masked_push *self, fa_error *err)
{
    for (int count = 1;; count++) {
        fa_attempt_result result;
        if (!fa_attempt_run(&self->plan, &result, err)) {
            return false;
        }
        if (result.state != FEDAGG__V1__OUTCOME__STATE__START_AGAIN || result.has_masked ||
            result.has_damaged_share || count == MAX_ATTEMPTS) {
            return conclude(self, &result, err);
        }
        fa_error trouble;
        fa_error_set(&trouble, FA_UNAVAILABLE, "the group's attempt ended: %s", result.reason);
        fa_client_notify(self->plan.client, &trouble, "starting again with fresh keys");
    }
}

static bool take_part(masked_push *self, const fa_update *update, const fa_model *base, fa_error *err)
{
    bool has_uploaded;
    if (!check_request(self, update, err) ||
        !fa_record_entry_of_round(update->run_id, update->round, &self->plan.round_entry, err) ||
        !fa_site_record_has(&self->plan.client->secure->record, &self->plan.round_entry, &has_uploaded,
                            err)) {
        return false;
    }
    return has_uploaded ? sit_out(self, err) : prepare(self, update, base, err) && run_attempts(self, err);
}

/* Whether a plain push would have had this failure as a refusal. */
static bool is_refusal(fa_code code)
{
    return code >= FA_WRONG_RUN && code <= FA_NOT_SELECTED;
}

bool fa_client_push_masked(fa_client *client, const fa_update *update, const fa_model *base, fa_error *err)
{
    masked_push self = {
        .plan = {.client = client, .update = &self.pushed, .delta = &self.delta},
        .pushed = {.run_id = update->run_id,
                   .round = update->round,
                   .has_base_version = update->has_base_version,
                   .base_version = update->base_version,
                   .metrics = update->metrics,
                   .metric_count = client->secure->sends_metrics ? update->metric_count : 0},
        .round = {update->run_id, update->round},
    };
    bool counted = update->weight == 0 ? fa_client_upload(client, &self.pushed, NULL, NULL, err)
                                       : take_part(&self, update, base, err);
    fa_signer_free(self.own_signer);
    fa_delta_set_clear(&self.delta);
    fa_fetched_clear(&self.downloaded);
    const fa_refusal *refusal = fa_client_refusal(client);
    if (!counted && is_refusal(err->code) && !(refusal && refusal->code == err->code)) {
        fa_client_refuse(client, update->round, fa_code_name(err->code), err);
    }
    return counted;
}
