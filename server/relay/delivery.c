/* Sends a round's sum to the parent.
 *
 * The round is stored as closed before the first byte leaves. So whatever the parent has counted under this
 * relay's name is a sum of exactly the updates in the ledger, even if a restart has since folded them in
 * other batches, to other bytes. */
#include <inttypes.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/relay/internal.h"

#define FIRST_BACKOFF FA_SECOND /* after a refusal, whose cause an admin may soon remove */
#define LONGEST_BACKOFF (30 * FA_SECOND)
#define CLOSED_INTERVAL (5 * FA_SECOND) /* a round that has closed can open again, until it is published */

static uint64_t current_round(fa_run *run)
{
    return fa_run_summarize(run).version + 1;
}

static bool may_have_sent(const fa_relay *relay)
{
    return relay->schedule->sealed_round == current_round(relay->slot->run);
}

static bool store_as_closed(fa_relay *relay, fa_error *err)
{
    fa_stored_schedule schedule = *relay->schedule;
    schedule.sealed_round = current_round(relay->slot->run);
    return may_have_sent(relay) || fa_relay_set_schedule(relay, schedule, err);
}

static fa_sum_fate push(fa_relay *relay, fa_error *err)
{
    fa_run *run = relay->slot->run;
    fa_round_sums own = fa_run_sums(run);
    fa_partial *partial = fa_partial_create(own.sums, own.tally, err);
    fa_sum_fate fate =
        partial ? fa_parent_push(&relay->parent, partial, current_round(run), err) : FA_SUM_UNANSWERED;
    fa_partial_free(partial);
    bool is_earlier_copy =
        fate == FA_SUM_REFUSED && err->code == FA_ALREADY_COUNTED && relay->delivery.was_sent_before;
    return is_earlier_copy ? FA_SUM_COUNTED : fate;
}

bool fa_delivery_is_due(const fa_relay *relay)
{
    return relay->delivery.fate < FA_SUM_COUNTED && fa_now() >= relay->delivery.retry_at &&
           fa_publisher_has_round(relay->slot->run);
}

static void take_refusal(fa_relay *relay, fa_error *why)
{
    fa_delivery *delivery = &relay->delivery;
    bool has_closed = why->code == FA_STALE_ROUND || why->code == FA_RUN_FINISHED;
    delivery->backoff = fa_min(fa_max(2 * delivery->backoff, FIRST_BACKOFF), LONGEST_BACKOFF);
    delivery->retry_at = fa_now() + (has_closed ? CLOSED_INTERVAL : delivery->backoff);
    delivery->needs_place = why->code == FA_NOT_SELECTED;
    if (why->code == FA_ALREADY_COUNTED) {
        fa_error_prefix(why, "another relay or client has this relay's name");
    }
    if (!has_closed) {
        fa_error_prefix(why, "it refused the sum of round %" PRIu64, current_round(relay->slot->run));
        fa_relay_note_error(relay, &relay->refusal, why);
    }
}

bool fa_delivery_send(fa_relay *relay, fa_error *err)
{
    fa_relay_set_state(relay, "sending");
    if (!store_as_closed(relay, err)) {
        return false;
    }
    fa_sum_fate fate = relay->delivery.fate = push(relay, err);
    if (fate == FA_SUM_REFUSED) {
        take_refusal(relay, err);
    } else if (fate != FA_SUM_UNANSWERED) {
        relay->delivery.needs_place = false;
        fa_relay_note_error(relay, &relay->refusal, NULL);
        fa_log(FA_LOG_INFO, "the parent has the sum of round %" PRIu64, current_round(relay->slot->run));
    }
    return fate != FA_SUM_UNANSWERED;
}

/* By a rollback, or because the parent is a relay and was late itself. */
static bool counted_nobody(const Fedagg__V1__Status *parent, uint64_t round)
{
    for (size_t i = 0; i < parent->n_history; i++) {
        if (parent->history[i]->round == round) {
            return parent->history[i]->accepted == 0;
        }
    }
    return false;
}

/* The round has been published, so a push can only be recognised or refused, and its payload stays here. */
static bool ask_again(fa_relay *relay, uint64_t rounds_since, fa_outcome *outcome, fa_error *err)
{
    while (!fa_publisher_has_round(relay->slot->run)) { /* a start is still closing it */
        if (!fa_relay_sleep(relay, FA_SECOND)) {
            return fa_fail(err, FA_CANCELLED, "the relay is stopping");
        }
    }
    fa_sum_fate fate = push(relay, err);
    bool is_forgotten = rounds_since >= FA_REMEMBERED_ROUNDS || err->code == FA_WRONG_RUN;
    *outcome = fate != FA_SUM_REFUSED ? FA_OUTCOME_COUNTED
               : is_forgotten         ? FA_OUTCOME_UNCONFIRMED
                                      : FA_OUTCOME_LATE;
    return fate != FA_SUM_UNANSWERED;
}

bool fa_delivery_conclude(fa_relay *relay, const Fedagg__V1__Status *parent, fa_outcome *outcome,
                          fa_error *err)
{
    fa_run *run = relay->slot->run;
    uint64_t round = current_round(run);
    if (counted_nobody(parent, round)) {
        *outcome = FA_OUTCOME_DISCARDED;
    } else if (!may_have_sent(relay)) {
        *outcome = FA_OUTCOME_LATE;
    } else if (relay->delivery.fate == FA_SUM_DURABLE) {
        *outcome = FA_OUTCOME_COUNTED;
    } else {
        return ask_again(relay, parent->version - round, outcome, err);
    }
    return true;
}
