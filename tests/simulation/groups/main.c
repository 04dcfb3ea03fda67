/* Seeded rounds of simulated sites against the groups' state machine. Sites stall, leave, restart and
 * abstain. The daemon stores groups late, is paused, and is killed. A waiting call is asked again only when
 * `moved` says so, and time passes in the machine only through its alarms, so a forgotten wake-up leaves a
 * round that never ends.
 *
 * The checks use only what the sites were told and what reached the disk. `simulate_groups FIRST LAST` runs
 * those seeds, and a failure names its own. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "server/round/secure/groups.h"
#include "tests/simulation/chance.h"

enum {
    MOST_SITES = 300,
    MOST_GROUPS = 16,
    MOST_ATTEMPTS = MOST_GROUPS * FA_GROUP_ATTEMPTS,
    PHASE_TIMEOUT = 40,
    ROUND_TIMEOUT = 60,
    CALM_AFTER = 400, /* no site or daemon fails after this time */
    END_OF_TIME = 3000,
    READY = -1, /* the step before the phases */
};

#define CHECK(condition) check(w, (condition), #condition)

typedef struct {
    fa_name name;
    int step;
    uint64_t acts_at, ready_id, attempt;
    uint64_t masked_for; /* the attempt whose shares it was given */
    bool is_waiting, is_storing, is_done;
    bool has_uploaded, has_abstained; /* the journal */
    fa_groups_verdict outcome;
} site;

/* What the first site to ask was told of each list. */
typedef struct {
    uint64_t attempt, hashes[FA_GROUP_STEPS];
    size_t adverts;
} transcript;

typedef struct {
    uint64_t seed, now, alarm_at;
    chance dice;
    uint64_t site_odds, daemon_odds;
    fa_groups_rules rules;
    fa_groups groups;
    bool has_moved, has_closed, is_paused, must_store, must_sum;
    site sites[MOST_SITES];
    size_t site_count;
    fa_group disk[MOST_GROUPS];
    transcript transcripts[MOST_ATTEMPTS];
} world;

static void check(const world *w, bool holds, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "seed %" PRIu64 ", time %" PRIu64 ": not true: %s\n", w->seed, w->now, condition);
        abort();
    }
}

static fa_groups_actions step(world *w, fa_groups_event event)
{
    event.now = w->now;
    fa_error err;
    fa_groups_actions actions = fa_groups_step(&w->groups, &event, &err);
    CHECK(!(actions.close && w->has_closed));
    w->has_moved |= actions.moved;
    w->has_closed |= actions.close;
    w->must_store |= actions.store;
    w->must_sum |= actions.sum;
    w->alarm_at = actions.alarm > 0 ? w->now + actions.alarm : 0;
    return actions;
}

static bool strikes(world *w, uint64_t odds)
{
    return w->now < CALM_AFTER && chance_one_in(&w->dice, odds);
}

/* ---- Sites */

/* Every site of an attempt must hear the same list, with enough sites in it, even across a restart. */
static void check_list(world *w, const site *self, const fa_group *group)
{
    transcript *told = w->transcripts;
    while (told->attempt != 0 && told->attempt != self->attempt) {
        CHECK(++told < w->transcripts + MOST_ATTEMPTS);
    }
    const fa_group_member *members[FA_GROUP_MAX];
    size_t count = fa_group_answers(group, (fa_group_phase)self->step, members);
    uint64_t hash = 1;
    bool has_self = false;
    for (size_t i = 0; i < count; i++) {
        hash = hash * 1009 + strtoull(members[i]->name, NULL, 10);
        has_self |= strcmp(members[i]->name, self->name.text) == 0;
        CHECK(self->step == FA_GROUP_ADVERTISE ? members[i]->index == i
                                               : members[i]->answered[self->step - 1]);
        CHECK(self->step == FA_GROUP_UPLOAD || members[i]->messages[self->step].size == sizeof self->attempt);
    }
    told->attempt = self->attempt;
    told->adverts = self->step == FA_GROUP_ADVERTISE ? count : told->adverts;
    CHECK(told->adverts >= 3 && 3 * count > 2 * told->adverts);
    CHECK(has_self || self->step == FA_GROUP_CONFIRM);
    CHECK(told->hashes[self->step] == 0 || told->hashes[self->step] == hash);
    told->hashes[self->step] = hash;
}

static void start_again(world *w, site *self)
{
    self->step = READY;
    self->ready_id = chance_next(&w->dice);
    self->is_waiting = false;
}

static void hear(world *w, site *self, const fa_groups_actions *actions)
{
    CHECK(actions->verdict != FA_GROUPS_REFUSE);
    self->is_waiting = actions->verdict == FA_GROUPS_WAIT;
    if (self->is_waiting) {
        return;
    }
    self->acts_at = w->now + chance_between(&w->dice, 1, 4);
    if (actions->verdict == FA_GROUPS_START_AGAIN) {
        CHECK(self->masked_for == 0);
        start_again(w, self);
    } else if (actions->verdict != FA_GROUPS_PROCEED) {
        self->is_done = true;
        self->outcome = actions->verdict;
    } else if (self->step == READY) {
        CHECK(self->masked_for == 0 && self->attempt != actions->group->attempt);
        self->attempt = actions->group->attempt;
        self->step++;
    } else {
        check_list(w, self, actions->group);
        self->masked_for = self->step == FA_GROUP_SHARE ? self->attempt : self->masked_for;
        self->step++;
    }
}

static void call(world *w, site *self)
{
    fa_groups_event event = {self->step == READY ? FA_GROUPS_READY : FA_GROUPS_MESSAGE,
                             .client = self->name.text,
                             .ready_id = self->ready_id,
                             .is_repeat = self->is_waiting,
                             .attempt = self->attempt,
                             .phase = self->step == READY ? 0 : (fa_group_phase)self->step,
                             .message = {(uint8_t *)&self->attempt, sizeof self->attempt}};
    fa_groups_actions actions = step(w, event);
    hear(w, self, &actions);
}

static void misbehave(world *w, site *self)
{
    uint64_t kind = chance_between(&w->dice, 0, 3);
    self->is_waiting = false;
    if (kind == 0) {
        self->acts_at = w->now + chance_between(&w->dice, 1, UINT64_C(3) * PHASE_TIMEOUT);
    } else if (kind == 1 && !self->has_uploaded) {
        self->has_abstained = self->is_done = true;
        step(w, (fa_groups_event){FA_GROUPS_ABSTAIN, .client = self->name.text});
    } else {
        if (kind == 2) {
            step(w, (fa_groups_event){FA_GROUPS_LEAVE, .client = self->name.text});
        }
        start_again(w, self);
    }
}

static void act(world *w, site *self)
{
    fa_groups_event event = {FA_GROUPS_UPLOAD_SUBMIT, .client = self->name.text, .attempt = self->attempt};
    if (self->is_storing) {
        self->is_storing = false;
        self->has_uploaded = !strikes(w, w->daemon_odds / 8);
        event.kind = self->has_uploaded ? FA_GROUPS_UPLOAD_STORED : FA_GROUPS_UPLOAD_LOST;
        step(w, event);
    } else if (strikes(w, self->is_waiting ? 10 * w->site_odds : w->site_odds)) {
        misbehave(w, self);
    } else if (self->step == FA_GROUP_UPLOAD && !self->has_uploaded && !self->is_waiting) {
        self->is_storing = step(w, event).verdict == FA_GROUPS_PROCEED;
        if (!self->is_storing) {
            call(w, self);
        } else if (strikes(w, w->site_odds)) {
            self->acts_at = w->now + UINT64_C(2) * PHASE_TIMEOUT; /* the disk is slow */
        }
    } else if (!self->is_waiting) {
        call(w, self);
    }
}

/* ---- The daemon */

static void forget(fa_group *copy)
{
    for (size_t i = 0; i < copy->member_count; i++) {
        for (size_t phase = 0; phase < FA_GROUP_STEPS; phase++) {
            free(copy->members[i].messages[phase].data);
        }
    }
    free(copy->members);
}

static void *duplicate(const void *data, size_t size)
{
    void *copy = size > 0 ? malloc(size) : NULL;
    return copy ? memcpy(copy, data, size) : NULL;
}

static void write_group(world *w, const fa_group *group)
{
    CHECK(group->number <= MOST_GROUPS);
    fa_group *copy = &w->disk[group->number - 1];
    forget(copy);
    *copy = *group;
    copy->members = duplicate(group->members, group->member_count * sizeof *group->members);
    for (size_t i = 0; i < copy->member_count; i++) {
        for (size_t phase = 0; phase < FA_GROUP_STEPS; phase++) {
            fa_group_message *message = &copy->members[i].messages[phase];
            message->data = duplicate(message->data, message->size);
        }
    }
}

/* Does some of the work that is due, in any order, and remembers whether any is left. */
static void work(world *w)
{
    bool stores = w->must_store, sums = w->must_sum;
    w->must_store = w->must_sum = false;
    for (size_t i = 0; i < w->groups.group_count; i++) {
        const fa_group *group = w->groups.groups[i];
        bool is_to_store = stores && !fa_group_is_stored(group);
        bool is_to_sum = sums && group->phase == FA_GROUP_SUMMING;
        if (chance_one_in(&w->dice, 2)) {
            w->must_store |= is_to_store;
            w->must_sum |= is_to_sum;
        } else if (is_to_store) {
            write_group(w, group);
            w->must_sum |= is_to_sum;
            step(w,
                 (fa_groups_event){FA_GROUPS_STORED, .number = group->number, .revision = group->revision});
        } else if (is_to_sum) {
            fa_groups_event_kind kind = strikes(w, w->site_odds) ? FA_GROUPS_FAIL : FA_GROUPS_SUMMED;
            step(w, (fa_groups_event){kind, .number = group->number, .reason = "a bad share"});
        }
    }
}

static void restart(world *w)
{
    fa_groups_clear(&w->groups);
    w->rules.seed = chance_next(&w->dice);
    fa_groups_init(&w->groups, &w->rules);
    w->must_store = w->must_sum = w->is_paused = false;
    for (size_t i = 0; i < MOST_GROUPS; i++) {
        fa_groups_event event = {FA_GROUPS_RESTORE_GROUP, .group = &w->disk[i]};
        CHECK(w->disk[i].number == 0 || step(w, event).verdict == FA_GROUPS_PROCEED);
    }
    for (site *each = w->sites; each < w->sites + w->site_count; each++) {
        each->is_waiting = each->is_storing = false;
        if (each->has_uploaded || each->has_abstained) {
            step(w, (fa_groups_event){FA_GROUPS_RESTORE_UPDATE, .client = each->name.text,
                                      .abstains = each->has_abstained});
        }
    }
    step(w, (fa_groups_event){FA_GROUPS_TICK});
}

/* Returns whether any site has yet to hear its outcome. */
static bool pass_time(world *w)
{
    if (w->alarm_at > 0 && w->now >= w->alarm_at) {
        step(w, (fa_groups_event){FA_GROUPS_TICK});
    }
    if (!w->has_closed && strikes(w, w->daemon_odds)) {
        restart(w);
    } else if (w->is_paused ? chance_one_in(&w->dice, 30) : strikes(w, 4 * w->daemon_odds)) {
        w->is_paused = !w->is_paused;
        step(w, (fa_groups_event){w->is_paused ? FA_GROUPS_PAUSE : FA_GROUPS_RESUME});
    }
    work(w);
    bool has_moved = w->has_moved, is_busy = false;
    w->has_moved = false;
    for (site *each = w->sites; each < w->sites + w->site_count; each++) {
        if (each->is_waiting && has_moved) {
            call(w, each);
        } else if (!each->is_done && w->now >= each->acts_at) {
            act(w, each);
        }
        is_busy |= !each->is_done;
    }
    return is_busy;
}

/* ---- A round */

/* Returns how many updates the round has. */
static size_t check_outcomes(world *w)
{
    size_t counted = 0;
    for (const site *each = w->sites; each < w->sites + w->site_count; each++) {
        size_t sums = 0;
        for (const fa_group *group = w->disk; group < w->disk + MOST_GROUPS; group++) {
            CHECK(group->number == 0 || fa_group_has_ended(group));
            bool is_summed = group->phase == FA_GROUP_SUMMED && fa_group_find(group, each->name.text);
            sums += is_summed && each->has_uploaded && group->attempt == each->masked_for;
            CHECK(!is_summed ||
                  fa_group_find(group, each->name.text)->answered[FA_GROUP_UPLOAD] == each->has_uploaded);
        }
        CHECK(sums == (each->outcome == FA_GROUPS_COUNTED));
        counted += sums;
    }
    CHECK(counted <= w->rules.clients_per_round);
    return counted;
}

static void populate(world *w)
{
    uint64_t size =
        w->seed % 50 < 2 ? chance_between(&w->dice, 120, MOST_SITES - 3) : chance_between(&w->dice, 3, 12);
    w->site_count = size + chance_between(&w->dice, 0, 3);
    w->site_odds = w->seed % 2 ? chance_between(&w->dice, 5, 60) : 0;
    w->daemon_odds = chance_one_in(&w->dice, 3) ? 0 : chance_between(&w->dice, 16, 80);
    uint64_t quorum = w->site_odds ? chance_between(&w->dice, 1, size) : size;
    size += w->site_odds && chance_one_in(&w->dice, 3) ? 5 : 0; /* so that only the timeout ends the wait */
    w->rules = (fa_groups_rules){size, quorum, ROUND_TIMEOUT, PHASE_TIMEOUT, w->seed};
    for (size_t i = 0; i < w->site_count; i++) {
        w->sites[i] =
            (site){fa_name_of("%zu", i), .acts_at = chance_between(&w->dice, 0, 2 * (uint64_t)ROUND_TIMEOUT)};
        start_again(w, &w->sites[i]);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: simulate_groups FIRST_SEED LAST_SEED\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 10), last = strtoull(argv[2], NULL, 10);
    static world storage;
    world *w = &storage;
    size_t with_retries = 0, with_dropouts = 0, with_nothing = 0;
    for (uint64_t seed = first; seed <= last; seed++) {
        *w = (world){.seed = seed, .dice = {seed}};
        populate(w);
        fa_groups_init(&w->groups, &w->rules);
        while (pass_time(w) || !w->has_closed) {
            CHECK(++w->now < END_OF_TIME);
        }
        size_t counted = check_outcomes(w);
        CHECK(w->site_odds > 0 || counted == w->rules.clients_per_round);
        with_retries += w->disk[0].attempts > 1;
        with_dropouts += counted > 0 && fa_group_dropouts(&w->disk[0], NULL, 0) > 0;
        with_nothing += counted == 0;
        fa_groups_clear(&w->groups);
        for (size_t i = 0; i < MOST_GROUPS; i++) {
            forget(&w->disk[i]);
        }
    }
    printf("rounds with a retry: %zu; with a sum despite dropouts: %zu; with no sum: %zu\n", with_retries,
           with_dropouts, with_nothing);
    /* So many seeds that never reach one of these cases would prove little. */
    return last - first >= 500 && (with_retries == 0 || with_dropouts == 0 || with_nothing == 0);
}
