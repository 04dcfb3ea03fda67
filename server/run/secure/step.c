#include "server/run/secure/step.h"

#include <inttypes.h>

#include "core/checked.h"
#include "server/run/secure/internal.h"

typedef struct {
    fa_run *run;
    const fa_secure_message *message;
    bool *is_taken;
    fa_answer_user *use;
    void *context;
} step;

static fa_round_verdict give_outcome(const step *self, fa_groups_verdict verdict, const char *reason,
                                     uint64_t sites)
{
    fa_answer_outcome(verdict, reason, sites, self->use, self->context);
    return FA_PROCEED;
}

static fa_groups_actions send_message(const step *self, fa_secure_round *round, fa_error *err)
{
    const fa_secure_message *message = self->message;
    fa_groups_event event = {message->kind,
                             .client = message->client,
                             .ready_id = message->ready_id,
                             .is_repeat = *self->is_taken,
                             .attempt = message->attempt,
                             .phase = message->phase,
                             .message = message->bytes};
    *self->is_taken = true;
    return fa_secure_send(self->run, round, event, err);
}

static fa_round_verdict answer(const step *self, const fa_groups_actions *actions)
{
    if (actions->verdict == FA_GROUPS_WAIT || actions->verdict == FA_GROUPS_REFUSE) {
        return actions->verdict == FA_GROUPS_WAIT ? FA_WAIT : FA_REFUSE;
    }
    if (actions->verdict == FA_GROUPS_PROCEED) {
        fa_answer_step(self->message, actions->group, actions->member, self->use, self->context);
        return FA_PROCEED;
    }
    uint64_t sites = actions->group ? fa_group_answers(actions->group, FA_GROUP_UPLOAD, NULL) : 0;
    return give_outcome(self, actions->verdict, actions->reason, sites);
}

/* ---- A round that is over */

/* The history does not say which group a site was in, so this is the size of the smallest sum. */
static uint64_t smallest_sum(const Fedagg__V1__RoundSummary *summary)
{
    uint64_t smallest = summary->accepted - summary->abstained;
    for (size_t i = 0; i < summary->n_groups; i++) {
        if (!*summary->groups[i]->reason) {
            smallest = fa_min(smallest, summary->groups[i]->answered);
        }
    }
    return smallest;
}

/* The groups know why a site was left out, but they do not outlive a restart, or the next round. */
static fa_round_verdict answer_ended(const step *self, fa_error *err)
{
    const fa_secure_message *message = self->message;
    const fa_run *run = self->run;
    fa_secure_round *previous = fa_secure_of(run)->previous;
    const Fedagg__Store__Round *record = fa_history_round(&run->history, message->round);
    bool has_sum = record && record->summary->accepted > record->summary->abstained;
    if (previous->number == message->round && fa_groups_of(&previous->groups, message->client)) {
        fa_groups_actions actions = send_message(self, previous, err);
        if (actions.verdict == FA_GROUPS_LEFT_OUT || (actions.verdict == FA_GROUPS_COUNTED && has_sum)) {
            return answer(self, &actions);
        }
    } else if (has_sum && message->attempt != 0 &&
               fa_round_receipt(&run->round, message->client, message->round)) {
        return give_outcome(self, FA_GROUPS_COUNTED, NULL, smallest_sum(record->summary));
    }
    fa_name reason = fa_name_of("round %" PRIu64 " has ended without this site's update", message->round);
    return give_outcome(self, FA_GROUPS_LEFT_OUT, reason.text, 0);
}

/* ---- The open round */

static fa_round_verdict check_ready(fa_run *run, const fa_secure_round *round,
                                    const fa_secure_message *message, fa_error *err)
{
    if (!fa_sha256_equal(&message->round_context, &round->basis.round_context)) {
        fa_fail(err, FA_WRONG_BASE,
                "'%s' has another model or task than round %" PRIu64
                "; it must take a new task, and train on version %" PRIu64,
                message->client, round->number, round->number - 1);
        return FA_REFUSE;
    }
    bool needs_place = fa_admission_is_blocked(run, message->client) ||
                       (!round->groups.has_closed && !fa_map_get(&round->groups.sites, message->client));
    return needs_place ? fa_admission_admit(run, &(fa_update_meta){.client = message->client}, err)
                       : FA_PROCEED;
}

static fa_round_verdict answer_open(const step *self, fa_secure_round *round, fa_error *err)
{
    const fa_secure_message *message = self->message;
    if (round->task && !round->has_basis) {
        return FA_WAIT;
    }
    if (message->kind == FA_GROUPS_READY) {
        fa_round_verdict verdict = round->task ? check_ready(self->run, round, message, err) : FA_WAIT;
        if (verdict != FA_PROCEED) {
            return verdict;
        }
    } else if (!fa_secure_message_check(message, &round->groups, &round->basis, err)) {
        return FA_REFUSE;
    } else if (message->kind == FA_GROUPS_LEAVE && !*self->is_taken) {
        fa_log_limited(FA_LOG_WARNING, "'%s' leaves round %" PRIu64 ": %s", message->client, round->number,
                       message->reason);
    }
    fa_groups_actions actions = send_message(self, round, err);
    return answer(self, &actions);
}

static void ignore_task(void *context)
{
    (void)context;
}

/* A site may have had its task just before a crash, which the daemon's own copy did not survive. */
static bool fix_task(fa_run *run, const fa_secure_message *message, fa_error *err)
{
    Fedagg__V1__Task task = FEDAGG__V1__TASK__INIT;
    task.run_id = run->slot->state.run_id.text;
    task.round = message->round;
    task.base_version = message->round - 1;
    task.rounds = run->round.rules.rounds;
    return fa_run_give_task(run, &task, run->admission.held ? NULL : message->client, ignore_task, NULL, err);
}

static fa_round_verdict take(const step *self, fa_error *err)
{
    fa_run *run = self->run;
    const fa_secure_message *message = self->message;
    fa_secure_round *round = fa_secure_of(run)->round;
    if (message->round > round->number) {
        fa_fail(err, FA_FUTURE_ROUND, "round %" PRIu64 " has not begun", message->round);
        return FA_REFUSE;
    }
    if (message->round < round->number || run->round.state == FA_ROUND_FINISHED) {
        return answer_ended(self, err);
    }
    if (run->round.ending == FA_ENDING_DISCARDED) {
        return FA_WAIT; /* until its version has been published */
    }
    return round->task || message->kind != FA_GROUPS_READY || fix_task(run, message, err)
               ? answer_open(self, round, err)
               : FA_REFUSE;
}

fa_round_verdict fa_secure_step(fa_run *run, const fa_secure_message *message, bool *is_taken,
                                fa_answer_user *use, void *context, fa_error *err)
{
    if (run->collection != &fa_secure_collection) {
        fa_fail(err, FA_UNSUPPORTED, "this run has no --secure-aggregation");
        return FA_REFUSE;
    }
    pthread_mutex_lock(&run->lock);
    fa_round_verdict verdict =
        fa_run_admits(run, err) ? take(&(step){run, message, is_taken, use, context}, err) : FA_REFUSE;
    pthread_mutex_unlock(&run->lock);
    return verdict;
}
