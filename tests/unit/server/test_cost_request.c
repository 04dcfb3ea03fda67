/* Requests, seen through their reports and the metrics. */
#include <pthread.h>

#include "core/checked.h"
#include "core/clock.h"
#include "scrape.h"
#include "server/base/cost/exposition.h"
#include "server/base/cost/op_stack.h"
#include "tests/unit/unit.h"

#define assert_sample(meter, prefix, value) assert_int_equal((int64_t)scrape(meter, prefix), value)

static void assert_self_times_add_up(fa_meter *meter)
{
    assert_int_equal(scrape_nanoseconds(meter, "fedagg_phase_self_seconds_total{"),
                     scrape_nanoseconds(meter, "fedagg_phase_wall_seconds_sum{phase=\"Push\""));
}

static void charge_in_turn(fa_request *request, fa_bytes_kind kind, uint64_t bytes)
{
    fa_turn_begin(request, 0);
    fa_charge_bytes(kind, bytes);
    fa_turn_end();
}

static void unknown_names_fail_the_start(void **state)
{
    (void)state;
    fa_error err;
    assert_null(fa_meter_create(&(fa_meter_options){.accessors = "request,ledger"}, &err));
    assert_int_equal(err.code, FA_INVALID);
    assert_contains(err.message, "'ledger'; choose from: request, process, none");
    assert_null(fa_meter_create(&(fa_meter_options){.measurements = "wall,,cpu"}, &err));
    assert_contains(err.message, "wall, cpu, queue");
}

static Fedagg__V1__Cost *cost_as_received(const fa_request *request)
{
    fa_cost_report report;
    fa_request_report(request, &report);
    uint8_t packed[2 * sizeof report.encoded];
    size_t size = fedagg__v1__cost__pack(&report.message, packed);
    assert_int_equal(size, fedagg__v1__cost__get_packed_size(&report.message));
    Fedagg__V1__Cost *cost = fedagg__v1__cost__unpack(NULL, size, packed);
    assert_non_null(cost);
    return cost;
}

static void a_report_holds_the_longest_paths_and_the_largest_counts(void **state)
{
    (void)state;
    char name[sizeof(fa_name)] = "";
    memset(name, 'x', sizeof name - 1);
    fa_meter *meter = meter_with(NULL, NULL);
    fa_request *request = fa_request_begin(meter, name);
    charge_in_turn(request, FA_BYTES_IN, UINT64_MAX);
    Fedagg__V1__Cost *cost = cost_as_received(request);
    assert_string_equal(cost->seconds[0]->key, name);
    assert_int_equal(cost->bytes[0]->value, UINT64_MAX);
    fedagg__v1__cost__free_unpacked(cost, NULL);
    fa_request_free(request);
    fa_meter_free(meter);
}

static void a_report_shows_open_spans_and_bytes(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    fa_request *request = fa_request_begin(meter, "Push");
    fa_span_next(request, fa_span_next(request, 0, "Admit"), "Receive");
    fa_span_next(request, 0, "Spill");
    charge_in_turn(request, FA_BYTES_IN, 700);
    charge_in_turn(request, FA_BYTES_DISK_WRITTEN, 512);

    Fedagg__V1__Cost *cost = cost_as_received(request);
    const char *paths[] = {"Push", "Push::Admit", "Push::Receive", "Push::Receive::Spill"};
    assert_int_equal(cost->n_seconds, FA_COUNT(paths));
    for (size_t i = 0; i < FA_COUNT(paths); i++) {
        assert_string_equal(cost->seconds[i]->key, paths[i]);
        assert_true(cost->seconds[i]->value <= cost->seconds[0]->value);
    }
    assert_int_equal(cost->n_bytes, 3);
    assert_int_equal(cost->bytes[0]->value, 700);
    assert_string_equal(cost->bytes[1]->key, "out");
    assert_int_equal(cost->bytes[1]->value, 0);
    assert_string_equal(cost->bytes[2]->key, "disk_written");
    fa_request_free(request);
    fa_meter_free(meter);
    fedagg__v1__cost__free_unpacked(cost, NULL);
}

static void self_times_add_up_when_a_call_fails_midway(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    fa_request *request = fa_request_begin(meter, "Push");
    fa_span_next(request, fa_span_next(request, 0, "Admit"), "Receive");
    fa_span_next(request, 0, "Spill");
    fa_request_end(request, "non_finite");
    fa_request_end(request, "ok");
    fa_request_free(request);

    assert_self_times_add_up(meter);
    assert_sample(meter, "fedagg_requests_total{", 1);
    assert_sample(meter, "fedagg_requests_total{call=\"Push\",outcome=\"non_finite\"}", 1);
    assert_sample(meter, "fedagg_phase_wall_seconds_count{phase=\"Push::Receive::Spill\",ok=\"false\"}", 1);
    fa_meter_free(meter);
}

static void self_times_add_up_when_the_stack_overflows(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    fa_request *request = fa_request_begin(meter, "Push");
    for (size_t depth = 1; depth < 50; depth++) {
        assert_int_equal(fa_span_next(request, 0, "Deeper") != 0, depth < FA_OP_STACK_DEPTH);
    }
    fa_request_free(request);

    assert_self_times_add_up(meter);
    assert_sample(meter, "fedagg_requests_total{call=\"Push\",outcome=\"cancelled\"}", 1);
    fa_meter_free(meter);
}

static void rows_phases_and_outcomes_are_bounded(void **state)
{
    (void)state;
    enum {
        NAMES = 100
    };
    char names[NAMES][16];
    for (int i = 0; i < NAMES; i++) {
        snprintf(names[i], sizeof names[i], "N%d", i);
    }
    fa_meter *meter = meter_with(NULL, NULL);
    for (size_t i = 0; i < NAMES; i++) {
        fa_request *request = fa_request_begin(meter, "Push");
        fa_span_id span = 0;
        for (size_t step = 0; step < 2 * (size_t)FA_RECORD_PHASES; step++) {
            span = fa_span_next(request, span, names[(i + step) % NAMES]);
        }
        fa_request_end(request, names[i]);
        fa_request_free(request);
    }
    assert_self_times_add_up(meter);
    assert_sample(meter, "fedagg_phase_wall_seconds_count{phase=\"Push::N99\"", -1);
    assert_sample(meter, "fedagg_requests_total{call=\"Push\",outcome=\"other\"}",
                  NAMES - FA_MAX_OUTCOMES + 1);
    assert_sample(meter, "fedagg_requests_total{", NAMES);
    fa_meter_free(meter);
}

static void bytes_go_to_the_request_whose_turn_it_is(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    fa_request *push = fa_request_begin(meter, "Push");
    fa_request *pull = fa_request_begin(meter, "Pull");
    charge_in_turn(push, FA_BYTES_IN, 1000);
    charge_in_turn(pull, FA_BYTES_IN, 1025);
    charge_in_turn(push, FA_BYTES_IN, 24);
    fa_charge_bytes(FA_BYTES_IN, 5); /* nobody's */
    assert_sample(meter, "fedagg_bytes_total{kind=\"in\"}", 2049);

    fa_turn_begin(push, 0);
    fa_request_free(push); /* which ends the turn */
    fa_charge_bytes(FA_BYTES_IN, 5);
    fa_turn_end();
    fa_request_free(pull);
    assert_sample(meter, "fedagg_request_bytes_sum{call=\"Push\",kind=\"in\"", 1024);
    assert_sample(meter, "fedagg_request_bytes_bucket{call=\"Push\",kind=\"in\",ok=\"false\",le=\"1024\"}",
                  1);
    assert_sample(meter, "fedagg_request_bytes_bucket{call=\"Pull\",kind=\"in\",ok=\"false\",le=\"1024\"}",
                  0);
    assert_sample(meter, "fedagg_request_bytes_bucket{call=\"Pull\",kind=\"in\",ok=\"false\",le=\"4096\"}",
                  1);
    fa_meter_free(meter);
}

static void what_is_not_chosen_is_not_reported(void **state)
{
    (void)state;
    fa_meter *meter = meter_with("none", "queue");
    fa_request *request = fa_request_begin(meter, "Push");
    charge_in_turn(request, FA_BYTES_IN, 1);
    fa_cost_report report;
    fa_request_report(request, &report);
    assert_int_equal(fedagg__v1__cost__get_packed_size(&report.message), 0);
    fa_request_free(request);

    assert_sample(meter, "fedagg_bytes_total", -1);
    assert_sample(meter, "fedagg_request_bytes", -1);
    assert_sample(meter, "fedagg_phase_wall_seconds", -1);
    assert_sample(meter, "fedagg_requests_total", 1);
    fa_meter_free(meter);
}

static void a_turn_is_charged_to_the_spans_that_were_open(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, "wall,cpu,queue");
    fa_request *request = fa_request_begin(meter, "Push");
    fa_span_id check = fa_span_next(request, 0, "Check");
    uint64_t before = fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
    fa_turn_begin(request, fa_now() - FA_SECOND);
    uint64_t busy_until = fa_clock_read(CLOCK_THREAD_CPUTIME_ID) + FA_MILLISECOND;
    while (fa_clock_read(CLOCK_THREAD_CPUTIME_ID) < busy_until) {
    }
    fa_span_next(request, check, "Commit");
    fa_turn_end();
    uint64_t used = fa_clock_read(CLOCK_THREAD_CPUTIME_ID) - before;
    fa_request_free(request);

    uint64_t whole = scrape_nanoseconds(meter, "fedagg_phase_cpu_seconds_sum{phase=\"Push\"");
    assert_in_range(scrape_nanoseconds(meter, "fedagg_phase_cpu_seconds_sum{phase=\"Push::Check\""),
                    FA_MILLISECOND, used);
    assert_int_equal(scrape_nanoseconds(meter, "fedagg_phase_cpu_seconds_sum{phase=\"Push::"), whole);
    assert_true(scrape(meter, "fedagg_phase_queue_seconds_sum{phase=\"Push::Check\"") >= 1);
    assert_sample(meter, "fedagg_phase_queue_seconds_count{phase=\"Push::Commit\"", -1);
    fa_meter_free(meter);
}

static void a_null_request_is_accepted_everywhere(void **state)
{
    (void)state;
    assert_int_equal(fa_span_next(NULL, 0, "Admit"), 0);
    charge_in_turn(NULL, FA_BYTES_IN, 1);
    fa_charge_shared(&(fa_shared_work){.phase = "Fold", .op = "FedAvg"}, &(fa_share){NULL, 1}, 1);
    fa_cost_report report;
    fa_request_report(NULL, &report);
    assert_int_equal(fedagg__v1__cost__get_packed_size(&report.message), 0);
    fa_request_end(NULL, "ok");
    fa_request_free(NULL);
}

enum {
    THREADS = 4,
    REQUESTS_EACH = 2000
};

static void *make_requests(void *meter)
{
    for (size_t i = 0; i < REQUESTS_EACH; i++) {
        fa_request *request = fa_request_begin(meter, "Push");
        fa_span_next(request, fa_span_next(request, 0, "Admit"), "Receive");
        charge_in_turn(request, FA_BYTES_IN, 3);
        fa_request_end(request, "ok");
        fa_request_free(request);
    }
    return NULL;
}

static void threads_lose_nothing(void **state)
{
    (void)state;
    fa_meter *meter = meter_with(NULL, NULL);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, make_requests, meter), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        assert_true(scrape(meter, "fedagg_requests_total") <= THREADS * REQUESTS_EACH);
        pthread_join(threads[i], NULL);
    }
    assert_sample(meter, "fedagg_phase_wall_seconds_count{phase=\"Push::Receive\"", THREADS * REQUESTS_EACH);
    assert_sample(meter, "fedagg_bytes_total{kind=\"in\"}", 3 * THREADS * REQUESTS_EACH);
    assert_self_times_add_up(meter);
    fa_meter_free(meter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unknown_names_fail_the_start),
        cmocka_unit_test(a_report_holds_the_longest_paths_and_the_largest_counts),
        cmocka_unit_test(a_report_shows_open_spans_and_bytes),
        cmocka_unit_test(self_times_add_up_when_a_call_fails_midway),
        cmocka_unit_test(self_times_add_up_when_the_stack_overflows),
        cmocka_unit_test(rows_phases_and_outcomes_are_bounded),
        cmocka_unit_test(bytes_go_to_the_request_whose_turn_it_is),
        cmocka_unit_test(what_is_not_chosen_is_not_reported),
        cmocka_unit_test(a_turn_is_charged_to_the_spans_that_were_open),
        cmocka_unit_test(a_null_request_is_accepted_everywhere),
        cmocka_unit_test(threads_lose_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
