#include "tests/unit/unit.h"

#include "core/checked.h"
#include "server/base/options/units.h"

typedef bool parser(const char *text, uint64_t *number, fa_error *err);

static void assert_reads(parser *parse, const char *text, uint64_t expected)
{
    fa_error err;
    uint64_t number;
    assert_string_equal(parse(text, &number, &err) ? "" : err.message, "");
    assert_int_equal(number, expected);
}

static void assert_refuses(parser *parse, const char *text, const char *message)
{
    fa_error err;
    uint64_t number;
    assert_contains(parse(text, &number, &err) ? text : err.message, message);
}

static void counts(void **state)
{
    (void)state;
    assert_reads(fa_parse_count, "0", 0);
    assert_reads(fa_parse_count, "010", 10);
    assert_reads(fa_parse_count, "18446744073709551615", UINT64_MAX);
    assert_refuses(fa_parse_count, "18446744073709551616", "too large");
    assert_refuses(fa_parse_count, "340282366920938463463374607431768211457", "too large");
    const char *const wrong[] = {"", "-1", "1.5", "1e3", "0x10", "ten", "1k"};
    for (size_t i = 0; i < FA_COUNT(wrong); i++) {
        assert_refuses(fa_parse_count, wrong[i], "expected a whole number");
    }
}

static void sizes(void **state)
{
    (void)state;
    assert_reads(fa_parse_size, "4096", 4096);
    assert_reads(fa_parse_size, "512M", 536870912);
    assert_reads(fa_parse_size, "512m", 536870912);
    assert_reads(fa_parse_size, "512Mi", 536870912);
    assert_reads(fa_parse_size, "512MB", 512000000);
    assert_reads(fa_parse_size, " 2 GiB ", 2147483648);
    assert_reads(fa_parse_size, "1.5g", 1610612736);
    assert_reads(fa_parse_size, "0.0009765625MiB", 1024);
    assert_refuses(fa_parse_size, "16777216T", "too large");
    assert_refuses(fa_parse_size, "999999999999999999999999999999999999999999T", "too large");
    const char *const wrong[] = {"", "M", ".M", "-1M", "1,5G", "1.2.3", "12X", "1G512M", "50%", "1 000"};
    for (size_t i = 0; i < FA_COUNT(wrong); i++) {
        assert_refuses(fa_parse_size, wrong[i], "expected a size");
    }
}

static void durations(void **state)
{
    (void)state;
    assert_reads(fa_parse_duration, "90s", 90000000000);
    assert_reads(fa_parse_duration, "90", 90000000000);
    assert_reads(fa_parse_duration, "1h30m", 5400000000000);
    assert_reads(fa_parse_duration, "1 hour 30 min", 5400000000000);
    assert_reads(fa_parse_duration, "1.5h", 5400000000000);
    assert_reads(fa_parse_duration, "0.1s", 100000000);
    assert_reads(fa_parse_duration, ".5", 500000000);
    assert_reads(fa_parse_duration, "250ms", 250000000);
    assert_reads(fa_parse_duration, "2d", 172800000000000);
    assert_refuses(fa_parse_duration, "213504d", "too large");
    assert_refuses(fa_parse_duration, "200000d200000d", "too large");
    const char *const wrong[] = {"", "s", "-5s", "1h30", "5x", "1:30", "inf", "1e3s"};
    for (size_t i = 0; i < FA_COUNT(wrong); i++) {
        assert_refuses(fa_parse_duration, wrong[i], "expected a duration");
    }
}

static void what_is_spelled_reads_back(void **state)
{
    (void)state;
    assert_string_equal(fa_spell_size(536870912).text, "512MiB");
    assert_string_equal(fa_spell_duration(90000000000).text, "90s");
    const uint64_t numbers[] = {0, 1, 1000, 1024, 1000000, 3600000000000, UINT64_C(1) << 48, UINT64_MAX};
    for (size_t i = 0; i < FA_COUNT(numbers); i++) {
        assert_reads(fa_parse_size, fa_spell_size(numbers[i]).text, numbers[i]);
        assert_reads(fa_parse_duration, fa_spell_duration(numbers[i]).text, numbers[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts),
        cmocka_unit_test(sizes),
        cmocka_unit_test(durations),
        cmocka_unit_test(what_is_spelled_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
