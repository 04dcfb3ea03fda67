/* The evaluation scheduler under random traffic, beside a model that keeps a plain table of who has done
 * what. */
#include "tests/unit/unit.h"

#include <stdlib.h>

#include "server/round/evaluation/evaluations.h"

enum {
    CLIENTS = 5,
    LAST = 40,
    TIMEOUT = 1000,
    STEPS = 600,
    SEEDS = 400,
};

typedef struct {
    bool is_open, is_taken;
    bool awaited[CLIENTS], reported[CLIENTS];
    uint64_t began_at; /* 0: not yet */
    double values[CLIENTS], weights[CLIENTS], weight;
} table_row;

typedef struct {
    unsigned seed;
    fa_evaluations evaluations;
    uint64_t now, newest;
    bool is_evaluator[CLIENTS];
    uint64_t from[CLIENTS]; /* the first version that concerns an evaluator */
    table_row rows[LAST + 1];
    uint64_t scored[LAST + 1];
    size_t score_count;
} world;

static const char *const names[CLIENTS] = {"a", "b", "c", "d", "e"};

static unsigned draw(world *self, unsigned bound)
{
    return (unsigned)rand_r(&self->seed) % bound;
}

static size_t count_true(const bool flags[CLIENTS])
{
    size_t count = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        count += flags[i];
    }
    return count;
}

static size_t list_open(const world *self, uint64_t versions[LAST + 1])
{
    size_t count = 0;
    for (uint64_t version = 0; version <= LAST; version++) {
        if (self->rows[version].is_open) {
            versions[count++] = version;
        }
    }
    return count;
}

/* Works out afresh who is awaited, and so which evaluations have begun. */
static void review(world *self)
{
    for (uint64_t version = 0; version <= LAST; version++) {
        table_row *row = &self->rows[version];
        for (size_t i = 0; i < CLIENTS; i++) {
            row->awaited[i] = row->is_open && self->is_evaluator[i] && self->from[i] <= version;
        }
        if (count_true(row->awaited) + count_true(row->reported) == 0) {
            row->began_at = 0;
        } else if (row->began_at == 0) {
            row->began_at = self->now;
        }
    }
}

static void reach(world *self, uint64_t version)
{
    self->newest = version;
    fa_evaluations_follow(&self->evaluations, version, version == LAST, self->now);
    self->rows[version].is_open = version == LAST || version % self->evaluations.rules.every == 0;
    uint64_t open[LAST + 1];
    size_t count = list_open(self, open);
    if (count <= FA_EVALUATION_BACKLOG || count_true(self->rows[open[0]].reported) > 0) {
        return;
    }
    for (size_t i = 1; i + 1 < count; i++) {
        if (!self->rows[open[i]].is_taken) {
            self->rows[open[i]].is_open = false;
            return;
        }
    }
}

/* Returns the version to evaluate, or one past the last. */
static uint64_t ask(world *self, size_t client)
{
    if (!self->is_evaluator[client]) {
        self->is_evaluator[client] = true;
        self->from[client] = self->newest;
        review(self);
    }
    uint64_t expected = 0;
    while (expected <= LAST && !self->rows[expected].awaited[client]) {
        expected++;
    }
    uint64_t given = LAST + 1;
    assert_int_equal(fa_evaluations_ask(&self->evaluations, names[client], self->now, &given),
                     expected <= LAST);
    assert_int_equal(given, expected);
    if (expected <= LAST) {
        self->rows[expected].is_taken = true;
    }
    return expected;
}

static void report(world *self, size_t client, uint64_t version)
{
    bool has_reported = false; /* on this version or a later one */
    for (uint64_t later = version; later <= LAST; later++) {
        has_reported |= self->rows[later].reported[client];
    }
    bool is_wanted = version <= LAST && self->rows[version].is_open && !has_reported;
    fa_report_need need = fa_evaluations_receive(&self->evaluations, names[client], version);
    assert_int_equal(need == FA_REPORT_WANTED, is_wanted);
    assert_true(need != FA_REPORT_REPEATED || self->rows[version].reported[client]);
    if (!is_wanted) {
        return;
    }
    fa_metric metric = {"score", draw(self, 20)};
    fa_update_meta meta = {
        .client = names[client], .weight = draw(self, 4), .metrics = &metric, .metric_count = 1};
    fa_error err;
    assert_true(fa_evaluations_count(&self->evaluations, &meta, version, self->now, &err));
    assert_int_equal(fa_evaluations_receive(&self->evaluations, names[client], version), FA_REPORT_REPEATED);
    table_row *row = &self->rows[version];
    row->reported[client] = row->is_taken = true;
    row->values[client] = metric.value;
    row->weights[client] = meta.weight;
    row->weight += meta.weight;
    if (!self->is_evaluator[client] || self->from[client] <= version) {
        self->from[client] = version + 1;
    }
    self->is_evaluator[client] = true;
}

/* Over the clients that `other` has too, or over all if there are none. */
static double shared_mean(const table_row *row, const table_row *other)
{
    bool shares_any = false;
    for (size_t i = 0; i < CLIENTS; i++) {
        shares_any |= row->weights[i] > 0 && other->weights[i] > 0;
    }
    double sum = 0;
    double weight = 0;
    for (size_t i = 0; i < CLIENTS; i++) {
        if (!shares_any || other->weights[i] > 0) {
            sum += row->weights[i] * row->values[i];
            weight += row->weights[i];
        }
    }
    return sum / weight;
}

static double gain(const world *self, size_t later, size_t earlier)
{
    const table_row *row = &self->rows[self->scored[later]];
    const table_row *other = &self->rows[self->scored[earlier]];
    return (self->evaluations.rules.goal.maximise ? 1 : -1) *
           (shared_mean(row, other) - shared_mean(other, row));
}

static void check_ranking(const world *self)
{
    size_t best = 0;
    size_t improved = 0;
    for (size_t i = 1; i < self->score_count; i++) {
        best = gain(self, i, best) > 0 ? i : best;
        improved = gain(self, i, improved) > self->evaluations.rules.min_improvement ? i : improved;
    }
    assert_int_equal(self->evaluations.has_best, self->score_count > 0);
    if (self->score_count > 0) {
        assert_int_equal(self->evaluations.best_version, self->scored[best]);
        assert_int_equal(self->evaluations.stalled, self->score_count - 1 - improved);
    }
}

static void conclude(world *self, uint64_t version)
{
    fa_evaluations_conclude(&self->evaluations);
    table_row *row = &self->rows[version];
    row->is_open = false;
    for (size_t i = 0; i < CLIENTS; i++) {
        self->is_evaluator[i] &= !row->awaited[i];
    }
    if (row->weight > 0) {
        self->scored[self->score_count++] = version;
    }
    check_ranking(self);
}

static bool is_ripe(const world *self, uint64_t version, size_t open_count)
{
    const table_row *row = &self->rows[version];
    size_t reports = count_true(row->reported);
    size_t enough = version < self->newest ? 0 : version == LAST ? 1 : self->evaluations.rules.quorum;
    return (count_true(row->awaited) == 0 && reports >= enough) || open_count > FA_EVALUATION_BACKLOG ||
           (row->began_at > 0 && self->now >= row->began_at + TIMEOUT);
}

/* Compares the two, and concludes what is ripe, as the evaluation worker would. Returns when to look again.
 */
static uint64_t settle(world *self)
{
    for (;;) {
        review(self);
        uint64_t open[LAST + 1];
        size_t count = list_open(self, open);
        assert_int_equal(self->evaluations.open_count, count);
        for (size_t i = 0; i < count; i++) {
            const table_row *row = &self->rows[open[i]];
            assert_int_equal(self->evaluations.open[i].version, open[i]);
            assert_int_equal(self->evaluations.open[i].awaited, count_true(row->awaited));
            assert_int_equal(self->evaluations.open[i].tally.accepted, count_true(row->reported));
            assert_int_equal(self->evaluations.open[i].deadline,
                             row->began_at > 0 ? row->began_at + TIMEOUT : 0);
        }
        uint64_t ripe_at;
        bool ripe = fa_evaluations_due(&self->evaluations, self->now, &ripe_at) != NULL;
        assert_int_equal(ripe, count > 0 && is_ripe(self, open[0], count));
        if (!ripe) {
            assert_true(ripe_at > self->now && count <= FA_EVALUATION_BACKLOG);
            return ripe_at;
        }
        conclude(self, open[0]);
    }
}

static void take_step(world *self, unsigned pace, unsigned alive)
{
    size_t client = draw(self, alive);
    unsigned choice = draw(self, 20);
    if (choice < pace && self->newest < LAST) {
        reach(self, self->newest + 1);
    } else if (choice < 14) {
        self->now += draw(self, 30) == 0 ? TIMEOUT / 2 : 1;
    } else if (choice < 16) {
        ask(self, client);
    } else if (choice < 19) {
        report(self, client, ask(self, client));
    } else {
        report(self, client, draw(self, (unsigned)self->newest + 2));
    }
}

static void check_seed(unsigned seed)
{
    world self = {.seed = seed, .now = 1};
    fa_evaluations_rules rules = {.every = 1 + seed % 3,
                                  .timeout = TIMEOUT,
                                  .quorum = 1 + draw(&self, CLIENTS),
                                  .goal = {"score", seed % 2 == 0},
                                  .min_improvement = draw(&self, 3)};
    fa_evaluations_init(&self.evaluations, &rules);
    reach(&self, 0);
    unsigned pace = 1 + draw(&self, 12);
    unsigned alive = CLIENTS;
    for (size_t step = 0; step < STEPS; step++) {
        settle(&self);
        alive = step % 50 == 0 ? 1 + draw(&self, CLIENTS) : alive;
        take_step(&self, pace, alive);
    }

    /* Once everyone falls silent, all that has begun ends within one timeout. */
    uint64_t limit = self.now + TIMEOUT;
    for (uint64_t ripe_at; (ripe_at = settle(&self)) != UINT64_MAX; self.now = ripe_at) {
        assert_true(ripe_at <= limit);
    }
    assert_true(self.evaluations.open_count == 0 ||
                (self.evaluations.open_count == 1 && self.evaluations.open[0].deadline == 0));
    fa_evaluations_clear(&self.evaluations);
}

static void it_agrees_with_the_table(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        check_seed(seed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_agrees_with_the_table)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
