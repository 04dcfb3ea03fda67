/* Work that several requests share. */
#include <stdlib.h>

#include "core/clock.h"
#include "scrape.h"
#include "tests/unit/unit.h"

#define FOLD_WALL "fedagg_phase_wall_seconds_sum{phase=\"Push::Fold::FedAvg\""
#define FOLD_CPU "fedagg_phase_cpu_seconds_sum{phase=\"Push::Fold::FedAvg\""

enum {
    MAX_SHARES = 8
};

static fa_request *ended_push(fa_meter *meter)
{
    fa_request *request = fa_request_begin(meter, "Push");
    fa_request_end(request, "ok");
    return request;
}

static fa_shared_work fold_of(uint64_t wall, uint64_t cpu)
{
    return (fa_shared_work){.phase = "Fold", .op = "FedAvg", .started = fa_now(), .wall = wall, .cpu = cpu};
}

/* Gives each one's part of `wall`, from how far the metric moves when its request is freed. */
static void split(uint64_t wall, const uint64_t *elements, size_t count, uint64_t *parts)
{
    fa_meter *meter = meter_with(NULL, "wall,cpu");
    fa_share shares[MAX_SHARES];
    for (size_t i = 0; i < count; i++) {
        shares[i] = (fa_share){ended_push(meter), elements[i]};
    }
    fa_shared_work work = fold_of(wall, 3 * wall + 1);
    fa_charge_shared(&work, shares, count);

    uint64_t given = 0;
    for (size_t i = 0; i < count; i++) {
        fa_request_free(shares[i].request);
        parts[i] = scrape_nanoseconds(meter, FOLD_WALL) - given;
        given += parts[i];
    }
    assert_int_equal(given, work.wall);
    assert_int_equal(scrape_nanoseconds(meter, FOLD_CPU), work.cpu);
    assert_int_equal(
        scrape_nanoseconds(meter, "fedagg_shared_seconds_total{phase=\"Push::Fold\",measurement=\"wall\""),
        work.wall);
    fa_meter_free(meter);
}

static void shares_follow_the_elements(void **state)
{
    (void)state;
    uint64_t parts[3];
    split(1000, (uint64_t[]){30, 10, 0}, 3, parts);
    assert_memory_equal(parts, ((uint64_t[]){750, 250, 0}), sizeof parts);
    split(100, (uint64_t[]){0, 0, 0}, 3, parts);
    assert_memory_equal(parts, ((uint64_t[]){33, 33, 34}), sizeof parts);
    split(3 * FA_SECOND, (uint64_t[]){UINT64_MAX, UINT64_MAX, UINT64_MAX}, 3, parts);
    assert_memory_equal(parts, ((uint64_t[]){FA_SECOND, FA_SECOND, FA_SECOND}), sizeof parts);
}

static void random_shares_add_up_and_are_fair(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (size_t trial = 0; trial < 100; trial++) {
        size_t count = 1 + trial % MAX_SHARES;
        uint64_t wall = (uint64_t)rand_r(&seed);
        uint64_t elements[MAX_SHARES];
        double all = 0;
        for (size_t i = 0; i < count; i++) {
            elements[i] = ((uint64_t)rand_r(&seed) >> (rand_r(&seed) % 24)) + 1;
            all += (double)elements[i];
        }
        uint64_t parts[MAX_SHARES];
        split(wall, elements, count, parts);
        for (size_t i = 0; i < count; i++) {
            double excess = (double)parts[i] - (double)wall * (double)elements[i] / all;
            assert_true(excess > -1.001 && excess < MAX_SHARES);
        }
    }
}

static void a_share_with_no_request_is_still_reported(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    fa_share shares[] = {{NULL, 1}, {ended_push(meter), 2}};
    fa_shared_work work = fold_of(900, 0);
    fa_charge_shared(&work, shares, 2);
    assert_int_equal(scrape_nanoseconds(meter, FOLD_WALL), 300);
    fa_request_free(shares[1].request);
    assert_int_equal(scrape_nanoseconds(meter, FOLD_WALL), 900);

    work.meter = meter;
    work.call = "Push";
    fa_charge_shared(&work, shares, 1);
    assert_int_equal(scrape_nanoseconds(meter, FOLD_WALL), 1800);
    assert_true(scrape(meter, "fedagg_requests_total") == 1);
    fa_meter_free(meter);
}

static void the_wait_runs_from_the_end_of_the_call(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    uint64_t before = fa_now();
    fa_share share = {ended_push(meter), 1};
    fa_shared_work work = fold_of(1, 1);
    uint64_t slack = work.started - before;
    work.started += FA_SECOND;
    fa_charge_shared(&work, &share, 1);
    work.started = before; /* work that began before the end was not waited for */
    fa_charge_shared(&work, &share, 1);
    fa_request_free(share.request);

    assert_in_range(scrape_nanoseconds(meter, "fedagg_phase_queue_seconds_sum{phase=\"Push::Fold\""),
                    FA_SECOND, FA_SECOND + slack);
    fa_meter_free(meter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_the_elements),
        cmocka_unit_test(random_shares_add_up_and_are_fair),
        cmocka_unit_test(a_share_with_no_request_is_still_reported),
        cmocka_unit_test(the_wait_runs_from_the_end_of_the_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
