/* The round machine, as traces. Each line is an event and the actions that it must give.
 *
 * An event is its kind, a client and a round; the round may be left out, as on the wire. A client's name in
 * capitals sends a different payload under the same header. `tick N` moves the clock to N. `+N` is a
 * staleness. Events that have no client take numbers: see read_event. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "server/round/round.h"
#include "tests/unit/unit.h"

typedef struct {
    const char *event, *actions;
} line;

typedef struct {
    char text[128];
} words;

__attribute__((format(printf, 3, 4))) static void say(words *out, bool wanted, const char *format, ...)
{
    size_t used = strlen(out->text);
    va_list arguments;
    va_start(arguments, format);
    if (wanted) {
        vsnprintf(out->text + used, sizeof out->text - used, format, arguments);
    }
    va_end(arguments);
}

static words describe(const fa_round_event *event, const fa_round_actions *actions, const fa_error *err)
{
    static const char *const verdicts[] = {"proceed", "hold",  "refuse", "compare",
                                           "repeat",  "train", "resend", "finish"};
    bool is_question =
        event->kind == FA_EVENT_PRECHECK || event->kind == FA_EVENT_SUBMIT || event->kind == FA_EVENT_ASK;
    bool refused = actions->verdict == FA_REFUSE;
    words out = {""};
    say(&out, refused, " %s", fa_code_name(err->code));
    say(&out, is_question && !refused, " %s %" PRIu64, verdicts[actions->verdict], actions->round);
    say(&out, !refused && actions->staleness > 0, " +%" PRIu64, actions->staleness);
    say(&out, event->kind == FA_EVENT_STORED || actions->verdict == FA_REPEAT, " #%" PRIu64,
        actions->position);
    say(&out, actions->alarm > 0, " alarm %" PRIu64, actions->alarm);
    say(&out, actions->overdue, " overdue");
    say(&out, actions->close, " close");
    say(&out, actions->moved && !actions->close, " moved");
    return out;
}

static fa_round_event_kind kind_of(const char *verb)
{
    static const char *const verbs[] = {"precheck",  "submit",    "stored",  "lost",    "ask",   "tick",
                                        "published", "stop",      "pause",   "resume",  "close", "discard",
                                        "groups",    "configure", "length",  "ending",  "await", "excuse",
                                        "reopen",    "forget",    "restore", "missing", "clock"};
    size_t kind = 0;
    while (kind < FA_COUNT(verbs) - 1 && strcmp(verb, verbs[kind]) != 0) {
        kind++;
    }
    assert_string_equal(verb, verbs[kind]);
    return (fa_round_event_kind)kind;
}

/* `published VERSION DROPS`, `configure SIZE QUORUM TIMEOUT`, `length ROUNDS IS_OVER`, `ending N`, `clock
 * ELAPSED` and `restore CLIENT ROUND POSITION ELAPSED`. */
static fa_round_event read_event(const fa_round *round, char word[5][16])
{
    uint64_t n[5];
    for (size_t i = 0; i < 5; i++) {
        n[i] = strtoull(word[i], NULL, 10);
    }
    fa_round_event_kind kind = kind_of(word[0]);
    return (fa_round_event){kind,
                            .client = *word[1] ? word[1] : NULL,
                            .position = n[3],
                            .elapsed = kind == FA_EVENT_RESTORE_CLOCK ? n[1] : n[4],
                            .version = n[1] > 0 ? n[1] : round->version + 1,
                            .drops_updates = n[2] > 0,
                            .clients_per_round = n[1],
                            .min_clients = n[2],
                            .timeout = n[3],
                            .rounds = n[1],
                            .is_over = n[2] > 0,
                            .ending =
                                kind == FA_EVENT_SET_ENDING ? (fa_round_ending)n[1] : FA_ENDING_BY_RULES};
}

/* The line `awaited` is no event: it lists the clients that the round awaits. */
static void check_awaited(const fa_round *round, const char *expected)
{
    const char *names[8];
    size_t count = fa_participants_list_awaited(&round->participants, names, FA_COUNT(names));
    words actual = {""};
    for (size_t i = 0; i < count; i++) {
        say(&actual, true, "%s%s", i > 0 ? " " : "", names[i]);
    }
    assert_string_equal(actual.text, expected);
}

static void play_line(fa_round *round, const line *step, uint64_t *now)
{
    if (strcmp(step->event, "awaited") == 0) {
        check_awaited(round, step->actions);
        return;
    }
    char word[5][16] = {""};
    sscanf(step->event, "%15s %15s %15s %15s %15s", word[0], word[1], word[2], word[3], word[4]);
    char *client = word[1];
    fa_update_meta meta = {
        .client = client, .round = strtoull(word[2], NULL, 10), .weight = 1, .digest = {{(uint8_t)*client}}};
    *client = (char)tolower(*client);
    fa_task_request request = {.client = client, .after_round = meta.round, .pushed_round = meta.round};
    fa_round_event event = read_event(round, word);
    event.meta = &meta;
    event.request = &request;
    meta.staleness = event.kind == FA_EVENT_STORED ? round->version + 1 - meta.round : 0;
    event.now = *now = event.kind == FA_EVENT_TICK ? strtoull(client, NULL, 10) : *now;

    fa_error err = {0};
    fa_round_actions actions = fa_round_step(round, &event, &err);
    words actual = {""};
    words expected = {""};
    say(&actual, true, "%s:%s", step->event, describe(&event, &actions, &err).text);
    say(&expected, true, "%s:%s%s", step->event, *step->actions ? " " : "", step->actions);
    assert_string_equal(actual.text, expected.text);
}

static void play_on(fa_round *round, const line *trace)
{
    for (uint64_t now = 0; trace->event; trace++) {
        play_line(round, trace, &now);
    }
    fa_round_clear(round);
}

static void play(fa_round_rules rules, const line *trace)
{
    fa_round round;
    rules.timeout = 10;
    fa_round_init(&round, &rules, 0);
    play_on(&round, trace);
}

static void a_run_goes_from_round_to_round_and_ends(void **state)
{
    (void)state;
    const line trace[] = {
        {"ask a", "train 1"},
        {"precheck a", "proceed 1"},
        {"submit a 1", "proceed 1"},
        {"stored a 1", "#1 close"},
        {"precheck b 1", "stale_round"},
        {"precheck b 2", "hold 2"},
        {"precheck b 3", "future_round"},
        {"ask a 1", "hold 1"},
        {"published", "moved"},
        {"ask a 1", "train 2"},
        {"submit a 2", "proceed 2"},
        {"stored a 2", "#1 close"},
        {"precheck b", "run_finished"},
        {"published", "moved"},
        {"ask a 2", "finish 2"},
        {"submit a 2", "repeat 2 #1"},
        {0},
    };
    play((fa_round_rules){.rounds = 2, .clients_per_round = 1, .min_clients = 1}, trace);
}

static void a_client_counts_once(void **state)
{
    (void)state;
    const line trace[] = {
        {"submit a 1", "proceed 1"},       {"submit a 1", "hold 1"},      {"ask a", "hold 1"},
        {"stored a 1", "#1 alarm 10"},     {"precheck a 1", "compare 1"}, {"submit a 1", "repeat 1 #1"},
        {"submit A 1", "already_counted"}, {"ask a", "hold 1"},           {0},
    };
    play((fa_round_rules){.clients_per_round = 3, .min_clients = 3}, trace);
}

static void a_place_that_is_lost_goes_to_the_next(void **state)
{
    (void)state;
    const line trace[] = {
        {"submit a 1", "proceed 1"},   {"precheck b 1", "proceed 1"},
        {"submit b 1", "hold 1"},      {"lost a 1", ""},
        {"submit b 1", "proceed 1"},   {"stored b 1", "#1 close"},
        {"submit a 1", "stale_round"}, {0},
    };
    play((fa_round_rules){.clients_per_round = 1, .min_clients = 1}, trace);
}

static void the_timeout_runs_from_the_first_update_and_needs_a_quorum(void **state)
{
    (void)state;
    const line trace[] = {
        {"tick 100", ""},
        {"submit a 1", "proceed 1"},
        {"stored a 1", "#1 alarm 10"},
        {"tick 109", "alarm 1"},
        {"tick 110", "overdue"},
        {"tick 500", ""},
        {"submit b 1", "proceed 1"},
        {"submit c 1", "hold 1"},
        {"stored b 1", "#2 close"},
        {0},
    };
    play((fa_round_rules){.clients_per_round = 3, .min_clients = 2}, trace);
}

static void a_round_does_not_time_out_on_an_update_that_is_being_stored(void **state)
{
    (void)state;
    const line trace[] = {
        {"submit a 1", "proceed 1"}, {"stored a 1", "#1 alarm 10"},
        {"submit b 1", "proceed 1"}, {"tick 10", ""},
        {"lost b 1", "close"},       {0},
    };
    play((fa_round_rules){.clients_per_round = 3, .min_clients = 1}, trace);
}

static void a_stop_ends_the_run_with_the_round_under_way_or_at_once(void **state)
{
    (void)state;
    const fa_round_rules rules = {.clients_per_round = 1, .min_clients = 1, .timeout = 10};
    fa_round round;
    fa_round_init(&round, &rules, 4);
    const line trace[] = {
        {"submit a 5", "proceed 5"}, {"stop", "moved"},     {"stored a 5", "#1 close"},
        {"published", "moved"},      {"ask a", "finish 5"}, {0},
    };
    play_on(&round, trace);
    fa_round_init(&round, &rules, 4);
    const line at_once[] = {
        {"stop", "moved"}, {"ask a", "finish 4"}, {"submit a 5", "run_finished"}, {"stop", ""}, {0},
    };
    play_on(&round, at_once);
}

static void a_restart_brings_back_receipts_and_the_clock(void **state)
{
    (void)state;
    fa_round round;
    fa_round_init(&round, &(fa_round_rules){.clients_per_round = 3, .min_clients = 1, .timeout = 10}, 4);
    const line trace[] = {
        {"restore b 4 2 9", ""},
        {"restore a 5 1 6", ""},
        {"awaited", "b"},
        {"tick 1000", "alarm 4"},
        {"submit b 4", "repeat 4 #2"},
        {"submit a 5", "repeat 5 #1"},
        {"ask a 5", "hold 5"},
        {"ask b 5", "resend 5"},
        {"tick 1004", "close"},
        {0},
    };
    play_on(&round, trace);
}

/* ---- Asynchronous rounds */

static void a_stale_update_counts_in_the_round_that_is_open_when_it_is_whole(void **state)
{
    (void)state;
    const line trace[] = {
        {"precheck b 1", "proceed 1"},
        {"submit a 1", "proceed 1"},
        {"submit b 1", "hold 1"},
        {"stored a 1", "#1 close"},
        {"precheck c 1", "proceed 1"},
        {"precheck c 2", "hold 2"},
        {"submit b 1", "hold 1"},
        {"published", "moved"},
        {"submit b 1", "proceed 1 +1"},
        {"stored b 1", "#1 close"},
        {"submit c 1", "stale_round"},
        {"published", "moved"},
        {"submit b 1", "repeat 1 +1 #1"},
        {"submit B 1", "already_counted"},
        {"submit b 4", "future_round"},
        {"submit b 2", "proceed 2 +1"},
        {"stored b 2", "#1 close"},
        {"submit c 3", "run_finished"},
        {0},
    };
    play((fa_round_rules){.rounds = 3, .clients_per_round = 1, .min_clients = 1, .max_staleness = 1}, trace);
}

static void a_stale_client_goes_straight_on_unless_its_update_could_be_lost(void **state)
{
    (void)state;
    fa_round_rules rules = {.clients_per_round = 3, .min_clients = 3, .timeout = 10, .max_staleness = 2};
    fa_round round;
    fa_round_init(&round, &rules, 4);
    const line durable[] = {
        {"submit a 4", "proceed 4 +1"}, {"stored a 4", "#1 alarm 10"}, {"ask a 4", "train 5"},
        {"submit a 5", "hold 5"},       {"submit b 5", "proceed 5"},   {0},
    };
    play_on(&round, durable);
    rules.can_lose = true;
    fa_round_init(&round, &rules, 4);
    const line losable[] = {
        {"ask a 2", "train 5"},        {"ask a 3", "resend 3"}, {"submit a 3", "proceed 3 +2"},
        {"stored a 3", "#1 alarm 10"}, {"ask a 3", "hold 5"},   {0},
    };
    play_on(&round, losable);
}

static void count(fa_round *round, const char *client, uint64_t number)
{
    fa_error err;
    fa_update_meta meta = {client, number, round->version + 1 - number, .digest = {{(uint8_t)*client}}};
    assert_int_equal(fa_round_step(round, &(fa_round_event){FA_EVENT_SUBMIT, .meta = &meta}, &err).verdict,
                     FA_PROCEED);
    assert_true(fa_round_step(round, &(fa_round_event){FA_EVENT_STORED, .meta = &meta}, &err).close);
    fa_round_step(round, &(fa_round_event){FA_EVENT_PUBLISHED, .version = round->version + 1}, &err);
}

static void receipts_last_as_long_as_their_updates_could_count(void **state)
{
    (void)state;
    fa_round round;
    fa_round_init(&round, &(fa_round_rules){.clients_per_round = 1, .min_clients = 1, .max_staleness = 8}, 0);
    for (uint64_t number = 1; number <= 30; number++) {
        count(&round, number == 22 || number == 23 ? "b" : "a", number);
    }
    assert_in_range(fa_participants_find(&round.participants, "a")->receipt_count, 7, 9);
    assert_int_equal(fa_round_oldest_base(&round), 22);
    const line trace[] = {
        {"submit b 23", "repeat 23 #1"},
        {"submit a 24", "repeat 24 #1"},
        {"submit a 22", "stale_round"},
        {"submit a 23", "proceed 23 +8"},
        {0},
    };
    play_on(&round, trace);
}

static void a_changed_limit_neither_needs_a_lost_version_nor_loses_a_needed_one(void **state)
{
    (void)state;
    fa_round round;
    fa_error err;
    fa_round_init(&round, &(fa_round_rules){.clients_per_round = 2, .max_staleness = 9, .oldest_base = 7}, 8);
    play_on(&round, (const line[]){{"precheck a 7", "stale_round"}, {"precheck a 8", "proceed 8"}, {0}});

    fa_round_init(&round, &(fa_round_rules){.clients_per_round = 2, .max_staleness = 1}, 8);
    fa_update_meta stale = {"a", 4, 5, .weight = 1, .digest = {{'a'}}};
    fa_round_event restore = {FA_EVENT_RESTORE_UPDATE, .meta = &stale, .position = 1};
    assert_int_equal(fa_round_step(&round, &restore, &err).verdict, FA_PROCEED);
    assert_int_equal(fa_round_oldest_base(&round), 3);
    play_on(&round, (const line[]){{"submit a 4", "repeat 4 +5 #1"}, {"submit b 4", "stale_round"}, {0}});
}

/* ---- Configuring, restoring and advancing */

static const fa_round_rules two = {.clients_per_round = 2, .min_clients = 2};

static void a_run_may_be_cut_short_while_a_place_is_pending(void **state)
{
    (void)state;
    fa_round round;
    fa_round_init(&round, &(fa_round_rules){0, 2, 2, 10, .closes_when_told = true}, 1);
    play_on(&round, (const line[]){{"submit a 2", "proceed 2"},
                                   {"length 1", "moved"},
                                   {"lost a 2", ""},
                                   {"submit a 2", "run_finished"},
                                   {0}});
}

static void new_rules_take_effect_with_the_next_tick(void **state)
{
    (void)state;
    play(two, (const line[]){{"submit a 1", "proceed 1"},
                             {"stored a 1", "#1 alarm 10"},
                             {"configure 3 1 50", ""},
                             {"tick 20", "alarm 30"},
                             {"configure 1 1 50", ""},
                             {"tick 20", "close"},
                             {0}});
}

static void a_new_length_finishes_or_extends_a_run_but_lets_a_closing_round_end(void **state)
{
    (void)state;
    play(two, (const line[]){{"length 0 1", "moved"},
                             {"ask a", "finish 0"},
                             {"length 5", "moved"},
                             {"length 4", ""},
                             {"discard", "close"},
                             {"length 1 1", ""},
                             {"published", "moved"},
                             {"ask a", "finish 1"},
                             {"length 0", "moved"},
                             {"ask a", "train 2"},
                             {0}});
}

static void a_restored_ending_closes_only_an_open_round(void **state)
{
    (void)state;
    play(two, (const line[]){{"restore a 1 1 0", ""},
                             {"pause", ""},
                             {"ending 1", ""},
                             {"tick 0", "close"},
                             {"length 1", ""},
                             {"published", "moved"},
                             {"ending 2", ""},
                             {"length 2", "moved"},
                             {"tick 0", ""},
                             {0}});
}

static void the_clock_is_restored_only_for_a_round_that_has_begun(void **state)
{
    (void)state;
    play(two, (const line[]){{"restore a 1 1 2", ""}, {"clock 7", ""}, {"tick 0", "alarm 3"}, {0}});
    play(two, (const line[]){{"clock 7", ""}, {"restore a 1 1 2", ""}, {"tick 0", "alarm 8"}, {0}});
}

static void a_round_that_closes_when_told_can_open_again(void **state)
{
    (void)state;
    fa_round_rules rules = two;
    rules.closes_when_told = true;
    play(rules, (const line[]){{"clock 4", ""},
                               {"restore a 1 1 0", ""},
                               {"tick 0", "alarm 6"},
                               {"restore b 1 2 9", ""},
                               {"tick 0", "alarm 6"},
                               {"close", "close"},
                               {"submit c 1", "hold 1"},
                               {"reopen", ""},
                               {"restore b 1 1 0", ""},
                               {"awaited", "a"},
                               {"submit b 1", "repeat 1 #1"},
                               {"submit A 1", "proceed 1"},
                               {0}});
}

static void a_version_may_skip_rounds_and_drop_the_updates(void **state)
{
    (void)state;
    play(two, (const line[]){{"restore a 1 1 0", ""},
                             {"close", "close"},
                             {"published 3", "moved"},
                             {"submit a 1", "repeat 1 #1"},
                             {"restore a 4 1 0", ""},
                             {"close", "close"},
                             {"published 5 1", "moved"},
                             {"submit a 4", "stale_round"},
                             {"ask a", "train 6"},
                             {0}});
}

static void a_missing_client_stays_awaited_longer_than_one_that_was_only_listed(void **state)
{
    (void)state;
    play((fa_round_rules){.clients_per_round = 1}, (const line[]){{"await a", ""},
                                                                  {"missing b", ""},
                                                                  {"await c", ""},
                                                                  {"excuse c", ""},
                                                                  {"excuse z", ""},
                                                                  {"awaited", "a b"},
                                                                  {"restore d 1 1 0", ""},
                                                                  {"tick 0", "close"},
                                                                  {"published", "moved"},
                                                                  {"awaited", "d b"},
                                                                  {"excuse", ""},
                                                                  {"awaited", ""},
                                                                  {0}});
}

static void a_round_with_groups_closes_only_when_they_have_ended(void **state)
{
    (void)state;
    const line trace[] = {
        {"submit a 1", "proceed 1"},
        {"stored a 1", "#1"},
        {"tick 50", ""},
        {"pause", ""},
        {"submit b 1", "hold 1"},
        {"close", "moved"},
        {"submit b 1", "proceed 1"},
        {"groups", "moved"},
        {"submit c 1", "hold 1"},
        {"stored b 1", "#2 close"},
        {"forget", ""},
        {"restore b 1 2", ""},
        {"awaited", "a"},
        {"published", "moved"},
        {"submit a 1", "stale_round"},
        {"submit b 1", "repeat 1 #2"},
        {"tick 60", ""},
        {"discard", "close"},
        {0},
    };
    play((fa_round_rules){.clients_per_round = 1, .min_clients = 1, .has_groups = true}, trace);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_goes_from_round_to_round_and_ends),
        cmocka_unit_test(a_round_with_groups_closes_only_when_they_have_ended),
        cmocka_unit_test(a_client_counts_once),
        cmocka_unit_test(a_place_that_is_lost_goes_to_the_next),
        cmocka_unit_test(the_timeout_runs_from_the_first_update_and_needs_a_quorum),
        cmocka_unit_test(a_round_does_not_time_out_on_an_update_that_is_being_stored),
        cmocka_unit_test(a_stop_ends_the_run_with_the_round_under_way_or_at_once),
        cmocka_unit_test(a_restart_brings_back_receipts_and_the_clock),
        cmocka_unit_test(a_stale_update_counts_in_the_round_that_is_open_when_it_is_whole),
        cmocka_unit_test(a_stale_client_goes_straight_on_unless_its_update_could_be_lost),
        cmocka_unit_test(receipts_last_as_long_as_their_updates_could_count),
        cmocka_unit_test(a_changed_limit_neither_needs_a_lost_version_nor_loses_a_needed_one),
        cmocka_unit_test(a_run_may_be_cut_short_while_a_place_is_pending),
        cmocka_unit_test(new_rules_take_effect_with_the_next_tick),
        cmocka_unit_test(a_new_length_finishes_or_extends_a_run_but_lets_a_closing_round_end),
        cmocka_unit_test(a_restored_ending_closes_only_an_open_round),
        cmocka_unit_test(the_clock_is_restored_only_for_a_round_that_has_begun),
        cmocka_unit_test(a_round_that_closes_when_told_can_open_again),
        cmocka_unit_test(a_version_may_skip_rounds_and_drop_the_updates),
        cmocka_unit_test(a_missing_client_stays_awaited_longer_than_one_that_was_only_listed),

    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
