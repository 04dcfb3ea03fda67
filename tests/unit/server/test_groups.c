/* The groups of a secure round, as traces. Each line is an event and what must follow from it.
 *
 * An event is a verb and its sites, one letter each; it is sent for each in turn, and the last one's actions
 * are compared. A capital sends another ready_id or another message. `again` repeats a Ready that has waited.
 * `tick N` moves the clock to N. A group that changes is stored at once, unless `stall` has stopped that
 * until `store`. The line `group N` is no event: it describes that group. The round's timeout is 100, and a
 * phase's is 10. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/text.h"
#include "server/round/secure/groups.h"
#include "tests/unit/unit.h"

typedef struct {
    const char *event, *result;
} line;

typedef struct {
    char text[400];
} words;

typedef struct {
    fa_groups groups;
    uint64_t now;
    uint64_t attempts[26]; /* the one that each site was last in */
    bool is_stalled;
} table;

static const struct {
    const char *verb;
    fa_groups_event event;
} EVENTS[] = {
    {"ready", {FA_GROUPS_READY}},
    {"again", {FA_GROUPS_READY, .is_repeat = true}},
    {"advertise", {FA_GROUPS_MESSAGE, .phase = FA_GROUP_ADVERTISE}},
    {"share", {FA_GROUPS_MESSAGE, .phase = FA_GROUP_SHARE}},
    {"uploaded", {FA_GROUPS_MESSAGE, .phase = FA_GROUP_UPLOAD}},
    {"confirm", {FA_GROUPS_MESSAGE, .phase = FA_GROUP_CONFIRM}},
    {"unmask", {FA_GROUPS_MESSAGE, .phase = FA_GROUP_UNMASK}},
    {"leave", {FA_GROUPS_LEAVE}},
    {"progress", {FA_GROUPS_UPLOAD_PROGRESS}},
    {"submit", {FA_GROUPS_UPLOAD_SUBMIT}},
    {"upload", {FA_GROUPS_UPLOAD_STORED}},
    {"lose", {FA_GROUPS_UPLOAD_LOST}},
    {"abstain", {FA_GROUPS_ABSTAIN}},
    {"tick", {FA_GROUPS_TICK}},
    {"store", {FA_GROUPS_TICK}},
    {"stall", {FA_GROUPS_TICK}},
    {"summed", {FA_GROUPS_SUMMED}},
    {"fail", {FA_GROUPS_FAIL, .reason = "a bad\nshare"}},
    {"size", {FA_GROUPS_CONFIGURE, .timeout = 100}},
    {"pause", {FA_GROUPS_PAUSE}},
    {"resume", {FA_GROUPS_RESUME}},
    {"close", {FA_GROUPS_CLOSE}},
};

static fa_groups_event event_of(const char *verb)
{
    size_t at = 0;
    while (at < FA_COUNT(EVENTS) - 1 && strcmp(verb, EVENTS[at].verb) != 0) {
        at++;
    }
    assert_string_equal(verb, EVENTS[at].verb);
    return EVENTS[at].event;
}

static void describe_group(const fa_group *group, words *out)
{
    FA_APPEND(out->text, " %s #%" PRIu64 " t%" PRIu64 " ", fa_group_phase_name(group->phase), group->attempts,
              group->threshold);
    for (size_t i = 0; i < group->member_count; i++) {
        FA_APPEND(out->text, group->members[i].has_dropped ? "(%s)" : "%s", group->members[i].name);
    }
    FA_APPEND(out->text, "%s%s", *group->reason ? ": " : "", group->reason);
}

/* Stores the groups that have changed, and adds what follows from that to the actions. */
static void store(table *at, fa_groups_actions *actions)
{
    for (size_t i = 0; !at->is_stalled && i < at->groups.group_count; i++) {
        const fa_group *group = at->groups.groups[i];
        for (size_t m = 0; m < group->member_count; m++) {
            at->attempts[*group->members[m].name - 'a'] = group->attempt;
        }
        if (!fa_group_is_stored(group)) {
            fa_groups_event event = {FA_GROUPS_STORED, at->now, .number = group->number,
                                     .revision = group->revision};
            fa_groups_actions next = fa_groups_step(&at->groups, &event, NULL);
            actions->close |= next.close;
            actions->overdue |= next.overdue;
            actions->alarm = next.alarm;
        }
    }
}

static words send(table *at, fa_groups_event event, char letter)
{
    static const char *const verdicts[] = {"proceed", "wait", "refuse", "counted", "left out", "start again"};
    char client[2] = {(char)tolower(letter)};
    event.client = letter ? client : NULL;
    event.ready_id = (uint64_t)letter;
    event.attempt = letter ? at->attempts[*client - 'a'] : 0;
    event.message = (fa_group_message){(uint8_t *)&letter, 1};
    event.now = at->now;
    fa_error err = {0};
    fa_groups_actions actions = fa_groups_step(&at->groups, &event, &err);
    store(at, &actions);
    bool is_step = event.kind <= FA_GROUPS_LEAVE;
    if (is_step && actions.verdict == FA_GROUPS_WAIT && actions.store) {
        event.is_repeat = true;
        actions.verdict = fa_groups_step(&at->groups, &event, &err).verdict;
    }
    words out = {""};
    if (actions.verdict == FA_GROUPS_REFUSE) {
        FA_APPEND(out.text, " %s", fa_code_name(err.code));
    } else if (is_step) {
        FA_APPEND(out.text, " %s", verdicts[actions.verdict]);
    } else if (event.kind == FA_GROUPS_TICK && actions.alarm > 0) {
        FA_APPEND(out.text, " alarm %" PRIu64, actions.alarm);
    }
    FA_APPEND(out.text, "%s%s%s", actions.sum ? " sum" : "", actions.overdue ? " overdue" : "",
              actions.close ? " close" : "");
    return out;
}

static words play_line(table *at, const char *text)
{
    char verb[16] = "", object[32] = "", amount[16] = "";
    sscanf(text, "%15s %31s %15s", verb, object, amount);
    uint64_t number = strtoull(object, NULL, 10);
    words out = {""};
    if (strcmp(verb, "group") == 0) {
        if (number <= at->groups.group_count) {
            describe_group(at->groups.groups[number - 1], &out);
        }
        return out;
    }
    fa_groups_event event = event_of(verb);
    event.number = event.clients_per_round = event.min_clients = number;
    event.bytes = strtoull(amount, NULL, 10) * FA_KIB;
    at->now = strcmp(verb, "tick") == 0 ? number : at->now;
    at->is_stalled = strcmp(verb, "stall") == 0 || (at->is_stalled && strcmp(verb, "store") != 0);
    if (!isalpha(*object)) {
        return send(at, event, '\0');
    }
    for (const char *letter = object; *letter; letter++) {
        out = send(at, event, *letter);
    }
    return out;
}

static void play(uint64_t size, uint64_t quorum, const line *trace)
{
    table at = {0};
    fa_groups_init(&at.groups, &(fa_groups_rules){size, quorum, .timeout = 100, .phase_timeout = 10});
    for (; trace->event; trace++) {
        words actual = {""}, expected = {""};
        FA_APPEND(actual.text, "%s:%s", trace->event, play_line(&at, trace->event).text);
        FA_APPEND(expected.text, "%s:%s%s", trace->event, *trace->result ? " " : "", trace->result);
        assert_string_equal(actual.text, expected.text);
    }
    fa_groups_clear(&at.groups);
}

#define PLAY(size, quorum, ...) play(size, quorum, (const line[]){__VA_ARGS__, {0}})
#define UNTIL_UPLOAD(sites)                                                                                  \
    {"ready " sites, "proceed"}, {"advertise " sites, "proceed"},                                            \
    {                                                                                                        \
        "share " sites, "proceed"                                                                            \
    }

static void the_last_two_phases_end_with_the_first_t_answers(void **state)
{
    (void)state;
    PLAY(4, 4, {"ready dbc", "wait"}, {"ready a", "proceed"}, {"again d", "proceed"},
         {"group 1", "advertise #1 t0 abcd"}, {"advertise abc", "wait"}, {"advertise d", "proceed"},
         {"share abcd", "proceed"}, {"upload abc", ""}, {"uploaded a", "wait"}, {"upload d", ""},
         {"uploaded a", "proceed"}, {"confirm ab", "wait"}, {"confirm c", "proceed"},
         {"confirm d", "proceed"}, {"unmask dab", "wait sum"}, {"unmask c", "wait"}, {"summed 1", "close"},
         {"group 1", "summed #1 t3 abcd"}, {"unmask c", "counted"}, {"confirm d", "counted"},
         {"ready e", "left out"});
}

static void a_group_survives_a_dropout_in_each_phase(void **state)
{
    (void)state;
    PLAY(11, 11, {"ready abcdefghijk", "proceed"}, {"advertise abcdefghij", "wait"}, {"tick 9", "alarm 1"},
         {"tick 10", "alarm 10"}, {"advertise k", "start again"}, {"ready K", "wait"},
         {"share abcdefghi", "wait"}, {"tick 20", "alarm 10"}, {"again K", "left out"},
         {"share j", "left out"}, {"upload abcdefgh", ""}, {"tick 30", "alarm 10"},
         {"submit i", "not_selected"}, {"uploaded i", "left out"}, {"leave h", "wait"},
         {"confirm abcdefg", "proceed"}, {"unmask abcdefg", "wait sum"}, {"summed 1", "close"},
         {"group 1", "summed #1 t7 abcdefg(h)(i)(j)(k)"}, {"leave h", "counted"}, {"uploaded i", "left out"});
}

static void an_attempt_that_fails_before_upload_starts_again(void **state)
{
    (void)state;
    PLAY(
        3, 3, {"ready abc", "proceed"}, {"ready d", "wait"}, {"advertise abc", "proceed"},
        {"share ab", "wait"}, {"tick 10", "alarm 90"},
        {"group 1", "failed #1 t3 ab(c): only 2 of its 3 sites were left in the share phase, and it needs 3"},
        {"share a", "start again"}, {"again d", "wait"}, {"ready AB", "proceed"},
        {"group 1", "advertise #2 t0 abd"}, {"group 2", ""}, {"share c", "start again"});
}

static void attempts_are_limited(void **state)
{
    (void)state;
    PLAY(3, 3, {"ready abc", "proceed"}, {"leave a", "start again"}, {"ready abc", "proceed"},
         {"leave a", "start again"}, {"ready abc", "proceed"}, {"leave a", "start again"},
         {"ready abc", "proceed"}, {"leave a", "start again"}, {"ready abc", "proceed"},
         {"leave a", "left out close"}, {"advertise b", "left out"});
}

static void a_late_failure_closes_the_round(void **state)
{
    (void)state;
    PLAY(4, 4, UNTIL_UPLOAD("abcd"), {"upload ab", ""}, {"leave c", "left out"}, {"abstain d", "close"},
         {"group 1",
          "failed #1 t3 ab(c)(d): only 2 of its 4 sites were left in the upload phase, and it needs 3"},
         {"uploaded a", "left out"}, {"ready A", "left out"});
    PLAY(3, 3, UNTIL_UPLOAD("abc"), {"upload abc", ""}, {"confirm abc", "proceed"}, {"unmask ab", "wait"},
         {"tick 10", "close"}, {"unmask c", "left out"});
    PLAY(3, 3, UNTIL_UPLOAD("abc"), {"upload abc", ""}, {"confirm abc", "proceed"},
         {"unmask abc", "wait sum"}, {"tick 500", ""}, {"fail 1", "close"}, {"summed 1", ""},
         {"group 1", "failed #1 t3 abc: a bad?share"});
}

static void the_timeout_runs_from_the_first_ready_site(void **state)
{
    (void)state;
    PLAY(5, 1, {"tick 50", ""}, {"ready ab", "wait"}, {"tick 149", "alarm 1"}, {"tick 150", "overdue"},
         {"tick 151", ""}, {"ready c", "proceed"}, {"group 1", "advertise #1 t0 abc"});
}

static void a_retry_after_the_timeout_waits_for_its_members(void **state)
{
    (void)state;
    PLAY(9, 3, {"ready abcdefg", "wait"}, {"tick 100", "alarm 10"}, {"advertise abcdefg", "proceed"},
         {"leave efg", "start again"}, {"ready ABC", "wait"}, {"ready D", "proceed"},
         {"group 1", "advertise #2 t0 abcd"});
    PLAY(9, 3, {"ready abcdefg", "wait"}, {"tick 100", "alarm 10"}, {"advertise abcdefg", "proceed"},
         {"leave efg", "start again"}, {"ready ABC", "wait"}, {"tick 109", "alarm 1"},
         {"tick 110", "alarm 10"}, {"group 1", "advertise #2 t0 abc"});
}

static void an_abstainer_counts_and_joins_no_group(void **state)
{
    (void)state;
    PLAY(5, 5, {"ready abe", "wait"}, {"abstain de", ""}, {"again e", "left out"}, {"ready c", "proceed"},
         {"group 1", "advertise #1 t0 abc"});
    PLAY(3, 3, {"abstain a", ""}, {"ready bc", "left out close"},
         {"group 1", "failed #1 t0 bc: only 2 sites were ready, and a group needs 3"});
    PLAY(3, 3, {"abstain abc", "close"}, {"abstain d", ""}, {"group 1", ""});
}

static void only_progress_puts_off_the_upload_deadline(void **state)
{
    (void)state;
    PLAY(4, 4, UNTIL_UPLOAD("abcd"), {"tick 5", "alarm 5"}, {"upload abc", ""}, {"tick 14", "alarm 1"},
         {"progress d 64", ""}, {"tick 23", "alarm 1"}, {"progress d 127", ""}, {"progress d 64", ""},
         {"tick 24", "alarm 10"}, {"group 1", "confirm #1 t3 abc(d)"});
}

static void upload_waits_for_an_upload_that_is_being_stored(void **state)
{
    (void)state;
    PLAY(5, 5, UNTIL_UPLOAD("abcde"), {"upload abc", ""}, {"submit de", ""}, {"submit d", "busy"},
         {"tick 10", ""}, {"uploaded d", "wait"}, {"lose e", ""}, {"upload d", ""},
         {"group 1", "confirm #1 t4 abcd(e)"}, {"submit d", "already_counted"});
}

static void a_bad_message_costs_only_its_sender(void **state)
{
    (void)state;
    PLAY(3, 3, {"ready abc", "proceed"}, {"share a", "malformed"}, {"submit a", "malformed"},
         {"advertise z", "start again"}, {"progress z", "not_selected"}, {"advertise aa", "wait"},
         {"advertise A", "malformed"}, {"advertise bc", "proceed"}, {"advertise A", "malformed"},
         {"share abc", "proceed"}, {"uploaded a", "incomplete"}, {"upload abc", ""}, {"confirm aA", "wait"},
         {"group 1", "confirm #1 t3 abc"});
}

static void a_site_that_has_lost_its_secrets_drops_out(void **state)
{
    (void)state;
    PLAY(7, 7, {"ready G", "wait"}, {"ready g", "wait"}, {"again G", "start again"}, UNTIL_UPLOAD("gabcdef"),
         {"again G", "start again"}, {"upload abcdef", ""}, {"ready F", "wait"}, {"ready G", "left out"},
         {"confirm abcde", "proceed"}, {"unmask abcde", "wait sum"}, {"summed 1", "close"},
         {"again F", "counted"});
    PLAY(4, 4, {"ready abcd", "proceed"}, {"advertise d", "wait"}, {"ready D", "wait"},
         {"advertise abc", "proceed"}, {"group 1", "share #1 t3 abc(d)"});
}

static void no_site_hears_of_a_change_before_it_is_stored(void **state)
{
    (void)state;
    PLAY(3, 3, {"stall", ""}, {"ready abc", "wait"}, {"tick 50", ""}, {"store", "alarm 10"},
         {"again a", "proceed"}, {"advertise abc", "proceed"}, {"share abc", "proceed"},
         {"stall", "alarm 10"}, {"leave a", "wait"}, {"store", "close"}, {"leave a", "left out"});
}

static void a_pause_stops_the_clocks(void **state)
{
    (void)state;
    PLAY(3, 3, {"pause", ""}, {"ready abcd", "wait"}, {"group 1", ""}, {"resume", ""}, {"tick 4", "alarm 6"},
         {"pause", ""}, {"tick 500", ""}, {"resume", ""}, {"tick 501", "alarm 5"},
         {"group 1", "advertise #1 t0 abc"});
}

static void an_admin_can_close_or_resize_a_round(void **state)
{
    (void)state;
    PLAY(9, 9, {"ready abc", "wait"}, {"pause", ""}, {"close", ""}, {"group 1", "advertise #1 t0 abc"},
         {"tick 10", "close"}, {"ready A", "left out"});
    PLAY(9, 9, {"ready abc", "wait"}, {"fail 0", ""}, {"close", "close"}, {"again a", "left out"});
    PLAY(9, 9, {"ready abc", "wait"}, {"size 3", ""}, UNTIL_UPLOAD("abc"), {"ready d", "left out"},
         {"size 9", ""}, {"leave a", "left out close"});
}

/* ---- Large rounds */

static void make_ready(fa_groups *groups, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++) {
        fa_name name = fa_name_of("site-%zu", i);
        fa_error err;
        fa_groups_step(groups, &(fa_groups_event){FA_GROUPS_READY, .client = name.text}, &err);
    }
}

static void a_large_round_has_groups_of_nearly_equal_size(void **state)
{
    (void)state;
    static const size_t sizes[] = {128, 129, 131, 256, 257, 1000, 1025};
    for (size_t s = 0; s < FA_COUNT(sizes); s++) {
        fa_groups groups;
        fa_groups_init(&groups, &(fa_groups_rules){sizes[s], 3, 100, 10});
        make_ready(&groups, 0, sizes[s] + 5);
        size_t count = (sizes[s] + 127) / 128, total = 0;
        assert_int_equal(groups.group_count, count);
        for (size_t i = 0; i < count; i++) {
            assert_in_range(groups.groups[i]->member_count, sizes[s] / count, sizes[s] / count + 1);
            total += groups.groups[i]->member_count;
        }
        assert_int_equal(total, sizes[s]);
        fa_groups_clear(&groups);
    }
}

static void an_early_group_leaves_enough_sites_for_another(void **state)
{
    (void)state;
    fa_groups groups;
    fa_groups_init(&groups, &(fa_groups_rules){200, 3, 100, 10});
    make_ready(&groups, 0, 102);
    assert_int_equal(groups.group_count, 0);
    make_ready(&groups, 102, 103);
    assert_int_equal(groups.group_count, 1);
    fa_groups_step(&groups, &(fa_groups_event){FA_GROUPS_TICK, .now = 100}, NULL);
    assert_int_equal(groups.group_count, 2);
    assert_int_equal(groups.groups[1]->member_count, 3);
    assert_int_not_equal(groups.groups[0]->attempt, groups.groups[1]->attempt);
    fa_groups_clear(&groups);
}

static void a_stored_group_that_makes_no_sense_is_refused(void **state)
{
    (void)state;
    for (size_t fault = 0; fault <= 7; fault++) {
        fa_group_member members[] = {
            {"a", .answered = {true}}, {"b", .answered = {true}}, {"c", .answered = {true}}};
        fa_group group = {1, 7, 1, FA_GROUP_SHARE, .member_count = 3, .members = members};
        group.number = fault != 1;
        group.may_retry = fault == 2;
        group.member_count -= fault == 3;
        *members[1].name = fault == 4 ? 'a' : 'b';
        members[1].answered[FA_GROUP_UPLOAD] = fault == 5;
        members[1].answered[FA_GROUP_ADVERTISE] = fault < 6;
        members[1].has_dropped = fault == 7;
        fa_groups groups;
        fa_groups_init(&groups, &(fa_groups_rules){3, 3, 100, 10});
        fa_error err = {0};
        fa_groups_event event = {FA_GROUPS_RESTORE_GROUP, .group = &group};
        fa_groups_step(&groups, &event, &err);
        assert_int_equal(err.code, fault == 0 ? FA_OK : FA_CORRUPT);
        assert_int_equal(groups.group_count, fault == 0);
        if (fault == 0) {
            group.number = 2;
            assert_int_equal(fa_groups_step(&groups, &event, &err).verdict, FA_GROUPS_REFUSE);
            assert_string_equal(err.message, "group 2: 'a' is in another group too");
        }
        fa_groups_clear(&groups);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_two_phases_end_with_the_first_t_answers),
        cmocka_unit_test(a_group_survives_a_dropout_in_each_phase),
        cmocka_unit_test(an_attempt_that_fails_before_upload_starts_again),
        cmocka_unit_test(attempts_are_limited),
        cmocka_unit_test(a_late_failure_closes_the_round),
        cmocka_unit_test(the_timeout_runs_from_the_first_ready_site),
        cmocka_unit_test(a_retry_after_the_timeout_waits_for_its_members),
        cmocka_unit_test(an_abstainer_counts_and_joins_no_group),
        cmocka_unit_test(only_progress_puts_off_the_upload_deadline),
        cmocka_unit_test(upload_waits_for_an_upload_that_is_being_stored),
        cmocka_unit_test(a_bad_message_costs_only_its_sender),
        cmocka_unit_test(a_site_that_has_lost_its_secrets_drops_out),
        cmocka_unit_test(no_site_hears_of_a_change_before_it_is_stored),
        cmocka_unit_test(a_pause_stops_the_clocks),
        cmocka_unit_test(an_admin_can_close_or_resize_a_round),
        cmocka_unit_test(a_large_round_has_groups_of_nearly_equal_size),
        cmocka_unit_test(an_early_group_leaves_enough_sites_for_another),
        cmocka_unit_test(a_stored_group_that_makes_no_sense_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
