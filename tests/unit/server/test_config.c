#include "tests/unit/unit.h"

#include "core/clock.h"
#include "server/daemon/config/config.h"

#define LEAST "--state-dir run --clients-per-round 10 "

static fa_error err;

/* Splits the line at spaces. What the settings borrow lasts until the next call. */
static bool parse(const fa_syntax *syntax, const char *line, void *settings)
{
    static char words[512];
    snprintf(words, sizeof words, "%s %s", syntax->command, line);
    char *argv[64];
    int argc = 0;
    char *rest;
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        argv[argc++] = word;
    }
    return fa_options_parse(syntax, argc, argv, settings, &err);
}

static fa_config serve(const char *line)
{
    fa_config config = {0};
    assert_string_equal(parse(&fa_serve_syntax, line, &config) ? "" : err.message, "");
    return config;
}

static void defaults(void **state)
{
    (void)state;
    fa_config config = serve(LEAST);
    assert_null(config.run.model);
    assert_string_equal(config.listen, "127.0.0.1:7070");
    assert_string_equal(config.http, "127.0.0.1:7071");
    assert_string_equal(config.run.aggregate.aggregator, "fedavg");
    assert_int_equal(config.run.rounds, 0);
    assert_int_equal(config.run.aggregate.min_clients, 10);
    assert_int_equal(config.run.round_timeout, 600 * FA_SECOND);
    assert_int_equal(config.run.keep_versions, 5);
    assert_int_equal(config.run.aggregate.accumulate, FA_F64);
    assert_int_equal(config.run.durability, FA_DURABLE_UPDATE);
    assert_int_equal(config.log_level, FA_LOG_INFO);
    assert_int_equal(config.run.disk_budget, 0);
    assert_in_range(config.run.aggregate.threads, 1, 8);
    assert_in_range(config.run.memory_budget, FA_MIB, 512 * FA_MIB);
    assert_false(config.insecure || config.run.exit_when_done);
}

static void each_kind_of_value(void **state)
{
    (void)state;
    fa_config config =
        serve(LEAST "--model=a=b --rounds 3 --rounds=4 --memory-budget 2G --round-timeout=1h30m "
                    "--accumulate f32 --kernel-backend blas --exit-when-done --insecure "
                    "--insecure=false --http off --trace t.json");
    assert_string_equal(config.run.model, "a=b");
    assert_int_equal(config.run.rounds, 4);
    assert_int_equal(config.run.memory_budget, 2 * FA_GIB);
    assert_int_equal(config.run.round_timeout, 5400 * FA_SECOND);
    assert_int_equal(config.run.aggregate.accumulate, FA_F32);
    assert_int_equal(config.run.aggregate.kernel_backend, FA_BACKEND_BLAS);
    assert_true(config.run.exit_when_done);
    assert_false(config.insecure);
    assert_null(config.http);
    assert_string_equal(config.meter.trace_path, "t.json");
}

static void mistakes_are_explained(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "missing --state-dir, --clients-per-round"},
        {LEAST "--modle x", "unknown option --modle; the nearest is --model"},
        {LEAST "--clients=3", "unknown option --clients; the nearest is --clients-per-round"},
        {LEAST "--round 3", "the nearest is --rounds"},
        {LEAST "--min_clients 3", "the nearest is --min-clients"},
        {LEAST "-model x", "the nearest is --model"},
        {LEAST "--json", "unknown option --json"},
        {LEAST "stray", "unexpected argument 'stray'"},
        {LEAST "-- --rounds", "unexpected argument '--rounds'"},
        {LEAST "--model", "--model needs a value: --model FILE"},
        {LEAST "--model --rounds 3", "--model needs a value"},
        {LEAST "--model=", "--model: its value is empty"},
        {LEAST "--rounds -1", "--rounds: expected a whole number, got '-1'"},
        {LEAST "--rounds 2147483649", "expected at most 2147483648"},
        {LEAST "--clients-per-round 0", "expected 1 to 16777216, got 0"},
        {LEAST "--threads 257", "expected 1 to 256, got 257"},
        {LEAST "--memory-budget 512", "expected 1MiB to 256TiB, got 512B"},
        {LEAST "--insecure=maybe", "expected true or false"},
        {LEAST "--accumulate f16", "choose from: f64, f32"},
        {LEAST "--aggregator other", "choose from: fedavg"},
        {LEAST "--min-clients 11", "--min-clients (11) cannot be more than --clients-per-round (10)"},
        {LEAST "--exit-when-done", "needs --rounds"},
        {LEAST "--listen 0.0.0.0:7070", "add --insecure"},
        {LEAST "--http :7071", "--http :7071 can be reached from other machines"},
        {LEAST "--listen 127.0.0.1:99999 --insecure", "--listen: "},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        assert_false(parse(&fa_serve_syntax, cases[i][0], &(fa_config){0}));
        assert_int_equal(err.code, FA_INVALID);
        assert_contains(err.message, cases[i][1]);
    }
}

static void insecure_allows_any_address(void **state)
{
    (void)state;
    assert_string_equal(serve(LEAST "--listen :7070 --insecure").listen, ":7070");
}

static void a_plan_needs_only_a_model(void **state)
{
    (void)state;
    fa_config plan = {0};
    assert_true(parse(&fa_plan_syntax, "--model m --listen :7070 --threads 3 --json", &plan));
    assert_true(plan.json);
    assert_int_equal(plan.run.aggregate.threads, 3);
    assert_true(plan.run.memory_budget > 0);
    assert_false(parse(&fa_plan_syntax, "", &(fa_config){0}));
    assert_string_equal(err.message, "missing --model");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults),
        cmocka_unit_test(each_kind_of_value),
        cmocka_unit_test(mistakes_are_explained),
        cmocka_unit_test(insecure_allows_any_address),
        cmocka_unit_test(a_plan_needs_only_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
