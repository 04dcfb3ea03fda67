/* The cohort under random traffic, beside a table of places that is kept from what it reports. */
#include "tests/unit/unit.h"

#include <stdlib.h>

#include "core/clock.h"
#include "server/round/cohort/cohort.h"

enum {
    CLIENTS = 12,
    NEEDED = 3,
    PLACES = 4,
    STEPS = 300,
    SEEDS = 300,
};

#define ABANDON_AFTER (60 * FA_SECOND)

static char *const names[CLIENTS] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"};
static const fa_roster roster = {.names = (char **)names, .count = CLIENTS};

typedef struct {
    unsigned seed;
    fa_cohort cohort;
    uint64_t now;
    fa_place places[CLIENTS];
    fa_cohort_counts expected;
} world;

static bool holds(fa_place place)
{
    return place != FA_PLACE_NONE && place != FA_PLACE_REFUSED && place != FA_PLACE_ABANDONED;
}

static void observe(void *context, const char *name, fa_place place)
{
    world *self = context;
    fa_place *known = &self->places[*name - 'a'];
    assert_int_not_equal(*known, FA_PLACE_ACCEPTED);
    self->expected.selected += !holds(*known);
    self->expected.accepted += place == FA_PLACE_ACCEPTED;
    self->expected.refused += place == FA_PLACE_REFUSED;
    self->expected.abandoned += place == FA_PLACE_ABANDONED;
    *known = place;
}

static void check_counts(const world *self)
{
    fa_cohort_counts counts = fa_cohort_count(&self->cohort);
    assert_int_equal(counts.selected, self->expected.selected);
    assert_int_equal(counts.accepted, self->expected.accepted);
    assert_int_equal(counts.refused, self->expected.refused);
    assert_int_equal(counts.selected,
                     counts.accepted + counts.refused + counts.abandoned + counts.outstanding);
    if (self->cohort.open) {
        assert_int_equal(counts.abandoned, self->expected.abandoned);
        assert_true(counts.accepted + counts.outstanding <= UINT64_C(2) * PLACES);
    } else {
        assert_int_equal(counts.outstanding, 0);
    }
}

static void open_round(world *self, uint64_t round)
{
    memset(self->places, 0, sizeof self->places);
    self->expected = (fa_cohort_counts){0};
    fa_error err;
    fa_draw_shuffle(&self->cohort.draw, round);
    fa_cohort_begin(&self->cohort, round);
    assert_true(fa_cohort_open(&self->cohort, NULL, 0, self->now, &err));
}

static void start(world *self, unsigned seed, bool has_roster)
{
    *self = (world){.seed = seed, .now = 1};
    fa_error err;
    fa_cohort_rules rules = {PLACES, ABANDON_AFTER, has_roster ? &roster : NULL, seed, observe, self};
    assert_true(fa_cohort_init(&self->cohort, &rules, &err));
    open_round(self, 1);
}

static void pass(world *self, uint64_t duration)
{
    uint64_t next;
    self->now += duration;
    fa_cohort_tick(&self->cohort, self->now, &next);
    assert_true(next > self->now);
}

static void push(world *self, size_t client)
{
    fa_error err;
    if (self->places[client] != FA_PLACE_ACCEPTED && self->expected.accepted < NEEDED &&
        fa_cohort_admit(&self->cohort, names[client], self->now, &err)) {
        fa_cohort_move(&self->cohort, names[client], FA_PLACE_STORING, self->now);
        fa_cohort_move(&self->cohort, names[client], FA_PLACE_ACCEPTED, self->now);
    }
}

static void next_round(world *self)
{
    fa_cohort_close(&self->cohort, self->now);
    check_counts(self);
    open_round(self, self->cohort.round + 1);
}

static void take_random_step(world *self)
{
    size_t client = (size_t)rand_r(&self->seed) % CLIENTS;
    int choice = rand_r(&self->seed) % 10;
    if (choice < 5) {
        bool has_place = fa_cohort_ask(&self->cohort, names[client], choice == 0, self->now) == 0;
        assert_int_equal(has_place, holds(self->places[client]));
    } else if (choice < 7) {
        push(self, client);
    } else if (choice < 8) {
        fa_cohort_refuse(&self->cohort, names[client], self->now);
    } else {
        pass(self, (uint64_t)(rand_r(&self->seed) % 40) * FA_SECOND);
    }
    check_counts(self);
    if (self->expected.accepted == NEEDED) {
        next_round(self);
    }
}

/* Whatever has gone before, and though the rest are gone, just enough willing clients close the round. */
static void finish_with_few(world *self)
{
    /* A place's holder, two names that never come, and a line of clients that have left. */
    uint64_t deadline = self->now + 3 * ABANDON_AFTER + 30 * FA_SECOND;
    while (self->expected.accepted < NEEDED) {
        assert_true(self->now < deadline);
        for (size_t client = 0; client < NEEDED; client++) {
            if (fa_cohort_ask(&self->cohort, names[client], true, self->now) == 0) {
                push(self, client);
            }
        }
        pass(self, FA_SECOND);
    }
}

static void the_counts_add_up_and_no_round_hangs(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        world self;
        start(&self, seed, seed % 2);
        for (size_t step = 0; step < STEPS; step++) {
            take_random_step(&self);
        }
        finish_with_few(&self);
        fa_cohort_clear(&self.cohort);
    }
}

static void clients_that_always_ask_last_get_their_share(void **state)
{
    (void)state;
    world self;
    start(&self, 0, false);
    unsigned turns[CLIENTS] = {0};
    for (size_t round = 0; round < 30; round++) {
        for (size_t client = 0; client < CLIENTS; client++) {
            turns[client] += fa_cohort_ask(&self.cohort, names[client], false, self.now) == 0;
        }
        pass(&self, FA_SECOND);
        next_round(&self);
    }
    for (size_t client = 0; client < CLIENTS; client++) {
        assert_int_equal(turns[client], 30 * PLACES / CLIENTS);
    }
    fa_cohort_clear(&self.cohort);
}

static void places_are_rounded_up_but_not_by_rounding_errors(void **state)
{
    (void)state;
    assert_int_equal(fa_cohort_places(10, 1.3), 13);
    assert_int_equal(fa_cohort_places(100, 1.1), 110);
    assert_int_equal(fa_cohort_places(2, 1.3), 3);
    assert_int_equal(fa_cohort_places(7, 1), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_counts_add_up_and_no_round_hangs),
                                       cmocka_unit_test(clients_that_always_ask_last_get_their_share),
                                       cmocka_unit_test(places_are_rounded_up_but_not_by_rounding_errors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
