#include "core/checked.h"
#include "core/names.h"
#include "tests/unit/unit.h"

static void ops_calls_and_paths_compose(void **state)
{
    (void)state;
    const char *const arguments[] = {fa_name_dtype(FA_F32), fa_name_layout(FA_SPARSE)};
    assert_string_equal(fa_name_of("%sV%d", "FedAvg", 2).text, "FedAvgV2");
    assert_string_equal(fa_name_call("FedAvg", arguments, 2).text, "FedAvg(f32, sparse)");
    assert_string_equal(fa_name_call("FedAvg", NULL, 0).text, "FedAvg()");
    assert_string_equal(fa_name_path("", "Push").text, "Push");
    assert_string_equal(fa_name_path(fa_name_path("Push", "Fold").text, "FedAvg").text, "Push::Fold::FedAvg");
}

static void every_type_and_layout_has_a_name_of_its_own(void **state)
{
    (void)state;
    for (int a = 0; a < FA_DTYPE_COUNT; a++) {
        for (int b = 0; b < a && fa_dtype_size((fa_dtype)a) > 0; b++) {
            assert_string_not_equal(fa_name_dtype((fa_dtype)a), fa_name_dtype((fa_dtype)b));
        }
    }
    for (int a = 0; a <= FA_LAYOUT_COUNT; a++) {
        for (int b = 0; b < a; b++) {
            assert_string_not_equal(fa_name_layout((fa_layout)a), fa_name_layout((fa_layout)b));
        }
    }
    assert_string_equal(fa_name_dtype(FA_DTYPE_COUNT), "unknown");
    assert_string_equal(fa_name_dtype((fa_dtype)-1), "unknown");
    assert_string_equal(fa_name_layout((fa_layout)-1), "unknown");
}

static void shapes_are_lists_and_a_long_one_is_cut_short(void **state)
{
    (void)state;
    assert_string_equal(fa_name_shape(NULL, 0).text, "[]");
    assert_string_equal(fa_name_shape((uint64_t[]){2, 0, 3}, 3).text, "[2, 0, 3]");

    uint64_t shape[FA_MAX_RANK];
    memset(shape, 0xff, sizeof shape);
    fa_name name = fa_name_shape(shape, FA_MAX_RANK);
    assert_contains(name.text, "[18446744073709551615, ");
    assert_int_equal(strlen(name.text), sizeof name.text - 1);
}

static void sizes_take_binary_units(void **state)
{
    (void)state;
    assert_string_equal(fa_name_bytes(0).text, "0 B");
    assert_string_equal(fa_name_bytes(1023).text, "1023 B");
    assert_string_equal(fa_name_bytes(FA_KIB).text, "1.0 KiB");
    assert_string_equal(fa_name_bytes(102000000).text, "97.3 MiB");
    assert_string_equal(fa_name_bytes(UINT64_MAX).text, "16.0 EiB");
}

static void durations_keep_three_figures(void **state)
{
    (void)state;
    assert_string_equal(fa_name_duration(0).text, "0 us");
    assert_string_equal(fa_name_duration(12345).text, "12.3 us");
    assert_string_equal(fa_name_duration(999400000).text, "999 ms");
    assert_string_equal(fa_name_duration(999900000).text, "1 s");
    assert_string_equal(fa_name_duration(1250000000).text, "1.25 s");
    assert_string_equal(fa_name_duration(600000000000).text, "10 min");
    assert_string_equal(fa_name_duration(9000000000000).text, "2.5 h");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ops_calls_and_paths_compose),
        cmocka_unit_test(every_type_and_layout_has_a_name_of_its_own),
        cmocka_unit_test(shapes_are_lists_and_a_long_one_is_cut_short),
        cmocka_unit_test(sizes_take_binary_units),
        cmocka_unit_test(durations_keep_three_figures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
