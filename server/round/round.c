#include "server/round/round.h"

#include <assert.h>

#include "core/checked.h"
#include "server/round/eligibility.h"

enum {
    SPARE_ABSENT = 100, /* how many of the spare names stay awaited from one round to the next */
};

static bool is_last(const fa_round *round, uint64_t number)
{
    return round->rules.rounds > 0 && number >= round->rules.rounds;
}

static void begin(fa_round *round, uint64_t version)
{
    bool is_discarded = round->ending == FA_ENDING_DISCARDED;
    bool closed_short = !is_discarded && round->tally.accepted < round->rules.clients_per_round;
    round->rules.oldest_base = is_discarded ? version : round->rules.oldest_base;
    round->ending = FA_ENDING_BY_RULES;
    round->version = version;
    round->state = is_last(round, version) ? FA_ROUND_FINISHED : FA_ROUND_OPEN;
    fa_tally_reset(&round->tally);
    round->ticking = round->reported_overdue = round->groups_have_ended = false;
    round->elapsed = round->total_staleness = round->most_staleness = 0;
    fa_participants_begin_round(&round->participants, version + 1, fa_round_oldest_taken(round, version + 1),
                                fa_max(round->rules.clients_per_round, SPARE_ABSENT), closed_short);
}

/* Makes room for this client's update beside the pending ones, so that counting it cannot fail. */
static fa_participant *reserve(fa_round *round, const char *client, fa_error *err)
{
    bool has_room = round->rules.guards.rule == FA_METRIC_MEAN ||
                    fa_tally_reserve(&round->tally, round->pending + 1, err);
    return has_room ? fa_participants_reserve(&round->participants, client, err) : NULL;
}

static void tally(fa_round *round, const fa_update_meta *meta)
{
    fa_tally_add(&round->tally, meta);
    round->total_staleness += meta->staleness;
    round->most_staleness = fa_max(round->most_staleness, meta->staleness);
}

void fa_round_init(fa_round *round, const fa_round_rules *rules, uint64_t version)
{
    *round = (fa_round){.rules = *rules, .tally.guards = rules->guards};
    fa_participants_init(&round->participants);
    begin(round, version);
}

void fa_round_clear(fa_round *round)
{
    fa_participants_clear(&round->participants);
    fa_tally_clear(&round->tally);
}

const fa_remembered_receipt *fa_round_receipt(const fa_round *round, const char *client, uint64_t number)
{
    return fa_participant_receipt(fa_participants_find(&round->participants, client), number);
}

uint64_t fa_round_next_open(const fa_round *round)
{
    uint64_t last_closed = round->version + (round->state == FA_ROUND_PUBLISHING);
    return round->state == FA_ROUND_FINISHED || is_last(round, last_closed) ? 0 : last_closed + 1;
}

/* An update that was restored may be beyond the limit, if that has been lowered since. */
uint64_t fa_round_oldest_base(const fa_round *round)
{
    return fa_min(fa_round_oldest_taken(round, round->version + 1) - 1,
                  round->version - round->most_staleness);
}

uint64_t fa_round_elapsed(const fa_round *round, uint64_t now)
{
    return round->elapsed + (round->ticking ? now - round->elapsed_at : 0);
}

const char *fa_round_state_name(fa_round_state state)
{
    static const char *const names[] = {"open", "publishing", "finished"};
    return names[state];
}

static bool is_overdue(const fa_round *round, uint64_t now)
{
    return round->ticking && fa_round_elapsed(round, now) >= round->rules.timeout;
}

/* Whether the round closes if that many updates count. */
static bool is_enough(const fa_round *round, uint64_t updates, uint64_t now)
{
    return updates >= round->rules.clients_per_round ||
           (updates >= round->rules.min_clients && is_overdue(round, now));
}

bool fa_round_is_due(const fa_round *round, uint64_t now)
{
    return round->state == FA_ROUND_OPEN && !round->paused && round->tally.accepted > 0 &&
           is_enough(round, round->tally.accepted, now);
}

static void stop_clock(fa_round *round, uint64_t now)
{
    round->elapsed = fa_round_elapsed(round, now);
    round->ticking = false;
}

static void close_round(fa_round *round, uint64_t now, fa_round_actions *actions)
{
    stop_clock(round, now);
    round->state = FA_ROUND_PUBLISHING;
    actions->close = actions->moved = true;
    if (round->ending == FA_ENDING_DISCARDED) {
        fa_participants_uncount(&round->participants, round->version + 1);
    }
}

/* Whether it closes as soon as no place is pending, whatever its count. */
static bool is_ending(const fa_round *round)
{
    return round->rules.has_groups ? round->groups_have_ended || round->ending == FA_ENDING_DISCARDED
                                   : round->ending != FA_ENDING_BY_RULES;
}

/* Follows any event that brings the close nearer. */
static void review(fa_round *round, uint64_t now, fa_round_actions *actions)
{
    bool is_told_to_close = is_ending(round);
    if (round->state == FA_ROUND_OPEN && is_told_to_close && round->pending == 0) {
        close_round(round, now, actions);
    }
    if (round->state != FA_ROUND_OPEN || is_told_to_close || round->paused || round->tally.accepted == 0 ||
        round->rules.has_groups) {
        return;
    }
    if (!round->ticking) {
        round->ticking = true;
        round->elapsed_at = now;
    }
    if (round->pending == 0 && !round->rules.closes_when_told && fa_round_is_due(round, now)) {
        close_round(round, now, actions);
    } else if (!is_overdue(round, now)) {
        actions->alarm = round->rules.timeout - fa_round_elapsed(round, now);
    } else if (round->tally.accepted + round->pending < round->rules.min_clients &&
               !round->reported_overdue) {
        actions->overdue = round->reported_overdue = true;
    }
}

static void stop(fa_round *round, fa_round_actions *actions)
{
    bool under_way = round->tally.accepted + round->pending > 0 || round->version == 0 ||
                     round->ending == FA_ENDING_DISCARDED;
    if (round->state != FA_ROUND_FINISHED) {
        round->rules.rounds = round->version + under_way;
        round->state = under_way ? round->state : FA_ROUND_FINISHED;
        actions->moved = true;
    }
}

static void set_length(fa_round *round, const fa_round_event *event, fa_round_actions *actions)
{
    round->rules.rounds = event->rounds;
    if (round->state != FA_ROUND_PUBLISHING && round->ending == FA_ENDING_BY_RULES) {
        fa_round_state before = round->state;
        round->state = event->is_over || is_last(round, round->version) ? FA_ROUND_FINISHED : FA_ROUND_OPEN;
        actions->moved = round->state != before;
    }
}

static void apply_command(fa_round *round, const fa_round_event *event, fa_round_actions *actions)
{
    if (event->kind == FA_EVENT_RESUME) {
        round->paused = false;
    } else if (event->kind == FA_EVENT_CLOSE) {
        round->ending = FA_ENDING_EARLY;
    } else if (event->kind == FA_EVENT_GROUPS_ENDED) {
        round->groups_have_ended = true;
    } else {
        assert(round->state != FA_ROUND_PUBLISHING);
        round->state = FA_ROUND_OPEN;
        round->ending = FA_ENDING_DISCARDED;
    }
    actions->moved = true;
    review(round, event->now, actions);
}

static void advance(fa_round *round, const fa_round_event *event, fa_round_actions *actions)
{
    assert(round->state == FA_ROUND_PUBLISHING && event->version > round->version);
    if (event->drops_updates) {
        fa_participants_uncount(&round->participants, round->version + 1);
    }
    begin(round, event->version);
    actions->moved = true;
}

static void forget_updates(fa_round *round)
{
    fa_participants_await_counted(&round->participants, round->version + 1);
    fa_participants_uncount(&round->participants, round->version + 1);
    fa_tally_reset(&round->tally);
}

static void reopen(fa_round *round)
{
    forget_updates(round);
    round->state = is_last(round, round->version) ? FA_ROUND_FINISHED : FA_ROUND_OPEN;
    round->ending = FA_ENDING_BY_RULES;
}

/* ---- Updates */

bool fa_round_has_place(const fa_round *round, uint64_t now)
{
    uint64_t taken = round->tally.accepted + round->pending;
    bool has_room = round->rules.closes_when_told ? taken < round->rules.clients_per_round
                                                  : round->pending == 0 || !is_enough(round, taken, now);
    return round->state == FA_ROUND_OPEN && !fa_round_is_halted(round) && !is_ending(round) &&
           (has_room || round->rules.has_groups);
}

static fa_round_verdict submit(fa_round *round, const fa_round_event *event, fa_round_actions *actions,
                               fa_error *err)
{
    fa_round_verdict verdict = fa_round_check_update(round, event, actions, err);
    if (verdict != FA_PROCEED) {
        return verdict;
    }
    fa_participant *participant = reserve(round, event->meta->client, err);
    if (!participant) {
        return FA_REFUSE;
    }
    participant->pending = true;
    round->pending++;
    actions->staleness = round->version + 1 - actions->round;
    return FA_PROCEED;
}

static void settle(fa_round *round, const fa_round_event *event, fa_round_actions *actions)
{
    fa_participant *participant = fa_participants_find(&round->participants, event->meta->client);
    bool is_cut_short = round->rules.closes_when_told && round->state == FA_ROUND_FINISHED; /* by new rules */
    assert(participant && participant->pending &&
           (round->state == FA_ROUND_OPEN || (is_cut_short && event->kind == FA_EVENT_LOST)));
    participant->pending = false;
    round->pending--;
    if (event->kind == FA_EVENT_STORED) {
        tally(round, event->meta);
        actions->position = round->tally.accepted;
        fa_participants_count(&round->participants, participant, event->meta, actions->position);
        fa_participants_set_awaited(&round->participants, participant, false);
    }
    actions->settled = true;
    review(round, event->now, actions);
}

static fa_round_verdict restore_update(fa_round *round, const fa_round_event *event, fa_error *err)
{
    const fa_update_meta *meta = event->meta;
    fa_participant *participant = reserve(round, meta->client, err);
    if (!participant) {
        return FA_REFUSE;
    }
    fa_participants_count(&round->participants, participant, meta, event->position);
    uint64_t counted_in = meta->round + meta->staleness;
    fa_participants_set_awaited(&round->participants, participant, counted_in == round->version);
    if (counted_in > round->version) {
        tally(round, meta);
        /* A clock that runs has counted that time itself. */
        round->elapsed = fa_max(round->elapsed, round->ticking ? 0 : event->elapsed);
    }
    return FA_PROCEED;
}

/* A round that has lost its updates waits for a first one again. One that can be reopened may have updates
 * that are yet to be restored. */
static void restore_clock(fa_round *round, uint64_t elapsed)
{
    if (round->tally.accepted > 0 || round->rules.closes_when_told) {
        round->elapsed = fa_max(round->elapsed, elapsed);
    }
}

/* ---- Waiting clients */

static fa_round_verdict await(fa_round *round, const char *client, bool is_regular, fa_error *err)
{
    fa_participant *participant = fa_participants_add(&round->participants, client, err);
    if (!participant) {
        return FA_REFUSE;
    }
    participant->is_regular |= is_regular;
    fa_participants_set_awaited(&round->participants, participant, true);
    return FA_PROCEED;
}

static void excuse(fa_participants *participants, const char *client)
{
    fa_participant *participant = client ? fa_participants_find(participants, client) : NULL;
    if (participant) {
        fa_participants_set_awaited(participants, participant, false);
    }
    while (!client && !TAILQ_EMPTY(&participants->awaited)) {
        fa_participants_set_awaited(participants, TAILQ_FIRST(&participants->awaited), false);
    }
}

/* A client can send only its last update again, so it gets no further task while that one could be lost. */
static bool is_busy(const fa_round *round, const fa_participant *participant)
{
    return participant &&
           (participant->pending || fa_participant_receipt(participant, round->version + 1) ||
            (round->rules.can_lose && fa_participant_last_counted(participant) > round->version));
}

static fa_round_verdict answer(fa_round *round, const fa_task_request *request, fa_round_actions *actions,
                               fa_error *err)
{
    if (round->state == FA_ROUND_FINISHED) {
        actions->round = round->version;
        return FA_FINISH;
    }
    uint64_t number = actions->round = round->version + 1;
    fa_participant *participant = fa_participants_find(&round->participants, request->client);
    actions->counted = fa_participant_receipt(participant, number) != NULL;
    bool lost = fa_round_takes(round, request->pushed_round) &&
                !fa_participant_receipt(participant, request->pushed_round);
    if (round->state != FA_ROUND_OPEN || is_busy(round, participant) ||
        (!lost && number <= request->after_round)) {
        return FA_WAIT;
    }
    bool has_room = participant || round->participants.awaited_count <
                                       round->rules.clients_per_round + fa_spare_names(&round->rules);
    if (has_room && await(round, request->client, false, err) == FA_REFUSE) {
        return FA_REFUSE;
    }
    actions->round = lost ? request->pushed_round : number;
    return lost ? FA_RESEND : FA_TRAIN;
}

fa_round_actions fa_round_step(fa_round *round, const fa_round_event *event, fa_error *err)
{
    fa_round_actions actions = {0};
    switch (event->kind) {
    case FA_EVENT_PRECHECK:
        actions.verdict = fa_round_check_update(round, event, &actions, err);
        break;
    case FA_EVENT_SUBMIT:
        actions.verdict = submit(round, event, &actions, err);
        break;
    case FA_EVENT_STORED:
    case FA_EVENT_LOST:
        settle(round, event, &actions);
        break;
    case FA_EVENT_ASK:
        actions.verdict = answer(round, event->request, &actions, err);
        break;
    case FA_EVENT_TICK:
        review(round, event->now, &actions);
        break;
    case FA_EVENT_STOP:
        stop(round, &actions);
        break;
    case FA_EVENT_PUBLISHED:
        advance(round, event, &actions);
        break;
    case FA_EVENT_PAUSE:
        round->paused = true;
        stop_clock(round, event->now);
        break;
    case FA_EVENT_RESUME:
    case FA_EVENT_CLOSE:
    case FA_EVENT_DISCARD:
    case FA_EVENT_GROUPS_ENDED:
        apply_command(round, event, &actions);
        break;
    case FA_EVENT_CONFIGURE:
        round->rules.clients_per_round = event->clients_per_round;
        round->rules.min_clients = event->min_clients;
        round->rules.timeout = event->timeout;
        break;
    case FA_EVENT_SET_LENGTH:
        set_length(round, event, &actions);
        break;
    case FA_EVENT_SET_ENDING:
        round->ending = round->state == FA_ROUND_OPEN ? event->ending : round->ending;
        break;
    case FA_EVENT_AWAIT:
    case FA_EVENT_RESTORE_MISSING:
        actions.verdict = await(round, event->client, event->kind == FA_EVENT_RESTORE_MISSING, err);
        break;
    case FA_EVENT_EXCUSE:
        excuse(&round->participants, event->client);
        break;
    case FA_EVENT_REOPEN:
        reopen(round);
        break;
    case FA_EVENT_FORGET_UPDATES:
        forget_updates(round);
        break;
    case FA_EVENT_RESTORE_UPDATE:
        actions.verdict = restore_update(round, event, err);
        break;
    case FA_EVENT_RESTORE_CLOCK:
        restore_clock(round, event->elapsed);
        break;
    }
    return actions;
}
