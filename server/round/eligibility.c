#include "server/round/eligibility.h"

#include <inttypes.h>

#include "core/checked.h"
#include "kernels/totals.h"

uint64_t fa_round_oldest_taken(const fa_round *round, uint64_t open)
{
    return fa_max(open - fa_min(open, round->rules.max_staleness), round->rules.oldest_base + 1);
}

static uint64_t intended_round(const fa_round *round, const fa_update_meta *meta)
{
    if (meta->round > 0) {
        return meta->round;
    }
    if (meta->has_base) {
        return fa_min(meta->base_version, round->version + (round->state == FA_ROUND_PUBLISHING)) + 1;
    }
    uint64_t open = fa_round_next_open(round);
    return open > 0 ? open : round->version + (round->state == FA_ROUND_PUBLISHING);
}

bool fa_round_takes(const fa_round *round, uint64_t number)
{
    uint64_t open = fa_round_next_open(round);
    return number <= open && number >= fa_round_oldest_taken(round, open);
}

static fa_round_verdict refuse_closed(const fa_round *round, uint64_t number, fa_error *err)
{
    uint64_t open = fa_round_next_open(round);
    if (open == 0) {
        fa_fail(err, FA_RUN_FINISHED, "the run has finished, and takes no more updates");
    } else if (number < open && round->rules.max_staleness > 0) {
        fa_fail(err, FA_STALE_ROUND,
                "version %" PRIu64 " is too stale to have trained on; round %" PRIu64
                " is open, and takes updates from versions %" PRIu64 " to %" PRIu64,
                number - 1, open, fa_round_oldest_taken(round, open) - 1, open - 1);
    } else if (number < open) {
        fa_fail(err, FA_STALE_ROUND,
                "round %" PRIu64 " has closed; round %" PRIu64 " is open, and trains on version %" PRIu64,
                number, open, open - 1);
    } else {
        fa_fail(err, FA_FUTURE_ROUND, "round %" PRIu64 " has not begun; round %" PRIu64 " is open", number,
                open);
    }
    return FA_REFUSE;
}

static fa_round_verdict check_counted(const fa_round *round, const fa_round_event *event,
                                      const fa_remembered_receipt *receipt, fa_error *err)
{
    const fa_update_meta *meta = event->meta;
    if (fa_receipt_has_header(receipt, meta)) {
        if (event->kind == FA_EVENT_PRECHECK && !event->knows_digest) {
            return FA_COMPARE;
        }
        if (fa_digest_equal(receipt->digest, meta->digest)) {
            return FA_REPEAT;
        }
    }
    if (meta->round == 0 && fa_round_next_open(round) == 0) {
        return refuse_closed(round, receipt->round, err);
    }
    if (receipt->staleness > 0) {
        fa_fail(err, FA_ALREADY_COUNTED,
                "'%s' has been counted in round %" PRIu32 " with a different update from version %" PRIu32,
                meta->client, receipt->round + receipt->staleness, receipt->round - 1);
    } else {
        fa_fail(err, FA_ALREADY_COUNTED, "'%s' has been counted in round %" PRIu32 " with a different update",
                meta->client, receipt->round);
    }
    return FA_REFUSE;
}

/* The sums have room for so many clients. Each place gets an equal share, so that no relay can crowd out
 * another; the second bound matters only if an admin has added places since the round began. */
static bool check_room(const fa_round *round, const fa_update_meta *meta, fa_error *err)
{
    uint64_t taken = round->state == FA_ROUND_OPEN ? fa_tally_clients(&round->tally) : 0;
    uint64_t room = fa_min(FA_MAX_ROUND_CLIENTS / round->rules.clients_per_round,
                           FA_MAX_ROUND_CLIENTS - fa_min(taken, FA_MAX_ROUND_CLIENTS));
    return meta->relayed <= room ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "a round holds 2^24 clients, which leaves %" PRIu64 " for this partial sum, not %" PRIu64,
                   room, meta->relayed);
}

fa_round_verdict fa_round_check_update(const fa_round *round, const fa_round_event *event,
                                       fa_round_actions *actions, fa_error *err)
{
    const fa_update_meta *meta = event->meta;
    uint64_t number = actions->round = intended_round(round, meta);
    if (meta->has_base && meta->base_version != number - 1) {
        fa_fail(err, FA_WRONG_BASE,
                "round %" PRIu64 " trains on version %" PRIu64 ", not on version %" PRIu64, number,
                number - 1, meta->base_version);
        return FA_REFUSE;
    }
    const fa_participant *participant = fa_participants_find(&round->participants, meta->client);
    const fa_remembered_receipt *receipt = fa_participant_receipt(participant, number);
    if (receipt) {
        actions->position = receipt->position;
        actions->staleness = receipt->staleness;
        return check_counted(round, event, receipt, err);
    }
    if (round->rules.closes_when_told && round->state == FA_ROUND_PUBLISHING &&
        number == round->version + 1) {
        return FA_WAIT; /* the round may yet open again */
    }
    if (!fa_round_takes(round, number)) {
        return refuse_closed(round, number, err);
    }
    if (meta->relayed > 0 && !check_room(round, meta, err)) {
        return FA_REFUSE;
    }
    /* An upload can begin once its base exists, but has to wait for a round with a place in it. */
    bool too_soon = event->kind == FA_EVENT_PRECHECK ? number > round->version + 1
                                                     : !fa_round_has_place(round, event->now);
    actions->paused = fa_round_is_halted(round);
    /* It waits before its upload, which would take up room, unless its base is yet to be fixed by the
     * precheck.
     */
    actions->next_round = participant && fa_participant_last_counted(participant) > round->version &&
                          (meta->round > 0 || meta->has_base) && round->state == FA_ROUND_OPEN;
    return too_soon || actions->paused || actions->next_round || (participant && participant->pending)
               ? FA_WAIT
               : FA_PROCEED;
}
