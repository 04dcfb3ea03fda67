#include "clients/c/secure/offer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/exchange.h"
#include "clients/c/secure/state.h"
#include "core/checked.h"

typedef struct {
    fa_client_call exchange;
    uint64_t round;
    fa_kept_task task;
} inquiry;

static bool fail_stale(const inquiry *self, uint64_t open_round, fa_error *err)
{
    return fa_fail(err, FA_STALE_ROUND, "round %" PRIu64 " is closed; round %" PRIu64 " is open", self->round,
                   open_round);
}

/* The call goes on while the round is paused or held, or its predecessor is being published. */
static bool on_heartbeat(inquiry *self, const Fedagg__V1__Heartbeat *heartbeat, fa_error *err)
{
    self->exchange.progressed = true;
    if (heartbeat->counted_round == self->round) {
        return fa_fail(err, FA_ALREADY_COUNTED,
                       "round %" PRIu64 " has already had this site's upload, and a site makes only one",
                       self->round);
    }
    if (heartbeat->open_round > self->round) {
        return fail_stale(self, heartbeat->open_round, err);
    }
    return heartbeat->open_round == 0 || heartbeat->open_round == self->round ||
           fa_fail(err, FA_FUTURE_ROUND, "round %" PRIu64 " has not begun; round %" PRIu64 " is open",
                   self->round, heartbeat->open_round);
}

static bool on_message(fa_client_call *exchange, const ProtobufCMessage *message, fa_error *err)
{
    inquiry *self = FA_OWNER(exchange, inquiry, exchange);
    const Fedagg__V1__WaitResponse *response = (const Fedagg__V1__WaitResponse *)message;
    switch (response->answer_case) {
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_TASK:
        exchange->answered =
            (response->task->round == self->round || fail_stale(self, response->task->round, err)) &&
            fa_keep_task(&self->task, response->task, err);
        return exchange->answered;
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_HEARTBEAT:
        return on_heartbeat(self, response->heartbeat, err);
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_FINISHED:
        return fa_fail(err, FA_RUN_FINISHED, "the run has finished");
    case FEDAGG__V1__WAIT_RESPONSE__ANSWER_LATER:
        return fa_fail(err, FA_NOT_SELECTED, "this site has no place in round %" PRIu64, self->round);
    default: /* something from a newer server */
        return true;
    }
}

static bool hash_config(const fa_task *task, fa_sha256 *hash, fa_error *err)
{
    static const fa_config_kind kinds[] = {
        [FA_SETTING_TEXT] = FA_CONFIG_TEXT,
        [FA_SETTING_INTEGER] = FA_CONFIG_INTEGER,
        [FA_SETTING_NUMBER] = FA_CONFIG_NUMBER,
        [FA_SETTING_FLAG] = FA_CONFIG_FLAG,
    };
    fa_config_entry *entries = calloc(task->config_count + 1, sizeof *entries);
    if (!entries) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < task->config_count; i++) {
        const fa_setting *setting = &task->config[i];
        entries[i] =
            (fa_config_entry){setting->name,         kinds[setting->kind],        .flag = setting->flag,
                              .text = setting->text, .integer = setting->integer, .number = setting->number};
    }
    bool ok = fa_hash_config(entries, task->config_count, hash, err);
    free(entries);
    return ok;
}

static bool read_task(fa_secure_state *state, const fa_kept_task *task, fa_round_description *round,
                      uint64_t *base_version, fa_error *err)
{
    const Fedagg__V1__Task *wire = (const Fedagg__V1__Task *)task->kept.message;
    const Fedagg__V1__SecureTerms *terms = wire->secure;
    if (!fa_secure_note_task(state, wire, err)) {
        return false;
    }
    if (!terms || strcmp(wire->run_id, round->run_id) != 0) {
        return fa_fail(err, FA_MALFORMED, "the server gave a task of another run");
    }
    if (terms->protocol != FA_SECURE_PROTOCOL) {
        return fa_fail(err, FA_UNSUPPORTED,
                       "the server uses version %" PRIu32
                       " of secure aggregation, and this client knows version %d",
                       terms->protocol, FA_SECURE_PROTOCOL);
    }
    round->terms = (fa_secure_terms){terms->range, terms->clip_norm, terms->max_weight, terms->is_private};
    round->rounds = wire->rounds;
    *base_version = wire->base_version;
    return fa_site_check_terms(&round->terms, &state->limits, err) &&
           hash_config(&task->view, &round->config, err);
}

bool fa_client_find_offer(fa_client *client, fa_round_description *round, uint64_t *base_version,
                          fa_error *err)
{
    static const fa_client_call_steps steps = {&fa_method_wait, .on_message = on_message};
    const fa_kept_task *last = &client->task;
    if (last->kept.message && last->view.round == round->round &&
        strcmp(last->view.run_id, round->run_id) == 0) {
        return read_task(client->secure, last, round, base_version, err);
    }
    Fedagg__V1__WaitRequest request = FEDAGG__V1__WAIT_REQUEST__INIT;
    request.client = (char *)client->options.name;
    request.run_id = (char *)round->run_id;
    request.after_round = round->round - 1;
    request.comes_back = true;
    inquiry self = {{client, &steps, &request.base}, round->round};
    bool ok = fa_client_call_run(&self.exchange, err) &&
              read_task(client->secure, &self.task, round, base_version, err);
    fa_kept_clear(&self.task.kept);
    return ok;
}
