#include "fedagg/tensor.h"
#include "tests/unit/unit.h"

#define SHAPE(...) .shape = (const uint64_t[]){__VA_ARGS__}, .rank = sizeof((uint64_t[]){__VA_ARGS__}) / 8

static void assert_bytes(fa_tensor tensor, uint64_t key_bytes, uint64_t value_bytes)
{
    fa_extent extent;
    fa_error err;
    tensor.name = "w";
    assert_true(fa_tensor_measure(&tensor, &extent, &err));
    assert_int_equal(extent.key_bytes, key_bytes);
    assert_int_equal(extent.value_bytes, value_bytes);
    assert_int_equal(extent.elements, fa_tensor_elements(&tensor));
}

static void assert_refused(fa_tensor tensor, fa_code code)
{
    fa_extent extent;
    fa_error err;
    tensor.name = "w";
    assert_false(fa_tensor_measure(&tensor, &extent, &err));
    assert_string_equal(fa_code_name(err.code), fa_code_name(code));
    assert_contains(err.message, "'w'");
}

static void a_dense_tensor_is_its_values(void **state)
{
    (void)state;
    assert_bytes((fa_tensor){.dtype = FA_I64}, 0, 8);
    assert_bytes((fa_tensor){.dtype = FA_BF16, SHAPE(2, 3, 5)}, 0, 60);
    assert_bytes((fa_tensor){.dtype = FA_F32, SHAPE(7, 0)}, 0, 0);
    assert_bytes((fa_tensor){.dtype = FA_F32, SHAPE(FA_MAX_BYTES / 4)}, 0, FA_MAX_BYTES);
}

static void sizes_cannot_overflow(void **state)
{
    (void)state;
    const uint64_t half = UINT64_C(1) << 32;
    const uint64_t zeros[FA_MAX_RANK + 1] = {0};
    assert_refused((fa_tensor){.dtype = FA_F32, SHAPE(FA_MAX_BYTES / 4 + 1)}, FA_LIMIT_EXCEEDED);
    assert_refused((fa_tensor){.dtype = FA_U8, SHAPE(half, half)}, FA_LIMIT_EXCEEDED);
    assert_refused((fa_tensor){.dtype = FA_U8, SHAPE(0, half, half)}, FA_LIMIT_EXCEEDED);
    assert_bytes((fa_tensor){.dtype = FA_U8, .shape = zeros, .rank = FA_MAX_RANK}, 0, 0);
    assert_refused((fa_tensor){.dtype = FA_U8, .shape = zeros, .rank = FA_MAX_RANK + 1}, FA_LIMIT_EXCEEDED);
}

static void sparse_entries_are_limited_by_the_elements(void **state)
{
    (void)state;
    fa_tensor tensor = {.dtype = FA_F16, SHAPE(4, 5), .layout = FA_SPARSE, .index_dtype = FA_I64};
    assert_bytes(tensor, 0, 0);
    tensor.entries = 20;
    assert_bytes(tensor, 160, 40);
    tensor.entries = 21;
    assert_refused(tensor, FA_BAD_INDEX);
    tensor.index_dtype = FA_U32;
    assert_refused(tensor, FA_TYPE_MISMATCH);
}

static void rows_are_limited_by_the_first_axis(void **state)
{
    (void)state;
    fa_tensor tensor = {
        .dtype = FA_F32, SHAPE(4, 5, 2), .layout = FA_ROWS, .index_dtype = FA_I32, .entries = 4};
    assert_bytes(tensor, 16, 160);
    tensor.entries = 5;
    assert_refused(tensor, FA_BAD_INDEX);
    tensor.rank = 0;
    assert_refused(tensor, FA_MALFORMED);
    assert_bytes((fa_tensor){.dtype = FA_F32, SHAPE(0, 5), .layout = FA_ROWS, .index_dtype = FA_I32}, 0, 0);
}

static void each_block_has_a_scale_even_if_it_is_short(void **state)
{
    (void)state;
    fa_tensor tensor = {.dtype = FA_I8, SHAPE(3, 11), .layout = FA_BLOCKS, .block = FA_MIN_BLOCK};
    assert_bytes(tensor, 12, 33);
    tensor.block = FA_MAX_BLOCK;
    assert_bytes(tensor, 4, 33);
    tensor.dtype = FA_I4;
    assert_bytes(tensor, 4, 17);
    assert_refused((fa_tensor){.dtype = FA_I4, SHAPE(2)}, FA_TYPE_MISMATCH);
    assert_refused((fa_tensor){.dtype = FA_I4, SHAPE(2), .layout = FA_SUM}, FA_TYPE_MISMATCH);
    static const uint32_t wrong[] = {0, FA_MIN_BLOCK / 2, 48, 2 * FA_MAX_BLOCK};
    for (size_t i = 0; i < 4; i++) {
        tensor.block = wrong[i];
        assert_refused(tensor, FA_MALFORMED);
    }
    assert_refused((fa_tensor){.dtype = FA_U8, .layout = FA_BLOCKS, .block = 16}, FA_TYPE_MISMATCH);
}

static void enums_from_outside_are_checked(void **state)
{
    (void)state;
    assert_refused((fa_tensor){.dtype = FA_NO_DTYPE}, FA_TYPE_MISMATCH);
    assert_refused((fa_tensor){.dtype = FA_EXACT}, FA_TYPE_MISMATCH);
    assert_refused((fa_tensor){.dtype = FA_BINNED}, FA_TYPE_MISMATCH);
    assert_refused((fa_tensor){.dtype = (fa_dtype)-1}, FA_TYPE_MISMATCH);
    assert_refused((fa_tensor){.dtype = FA_F32, .layout = FA_LAYOUT_COUNT}, FA_MALFORMED);
}

static void a_name_is_plain_and_not_too_long(void **state)
{
    (void)state;
    char longer[FA_MAX_TENSOR_NAME + 2] = "";
    memset(longer, 'x', FA_MAX_TENSOR_NAME + 1);
    const char *const wrong[] = {NULL, "", "a\nb", "\xff", longer};
    fa_extent extent;
    fa_error err;
    for (size_t i = 0; i < 5; i++) {
        assert_false(fa_tensor_measure(&(fa_tensor){.name = wrong[i], .dtype = FA_F32}, &extent, &err));
        assert_int_equal(err.code, FA_BAD_NAME);
    }
    assert_true(fa_tensor_measure(&(fa_tensor){.name = longer + 1, .dtype = FA_F32}, &extent, &err));
}

static void shapes_are_the_same_only_axis_for_axis(void **state)
{
    (void)state;
    const fa_tensor scalar = {0};
    const fa_tensor matrix = {SHAPE(2, 3)};
    assert_true(fa_tensor_same_shape(&scalar, &scalar));
    assert_true(fa_tensor_same_shape(&matrix, &(fa_tensor){SHAPE(2, 3)}));
    assert_false(fa_tensor_same_shape(&scalar, &(fa_tensor){SHAPE(1)}));
    assert_false(fa_tensor_same_shape(&matrix, &(fa_tensor){SHAPE(3, 2)}));
    assert_false(fa_tensor_same_shape(&matrix, &(fa_tensor){SHAPE(2, 3, 1)}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dense_tensor_is_its_values),
        cmocka_unit_test(sizes_cannot_overflow),
        cmocka_unit_test(sparse_entries_are_limited_by_the_elements),
        cmocka_unit_test(rows_are_limited_by_the_first_axis),
        cmocka_unit_test(each_block_has_a_scale_even_if_it_is_short),
        cmocka_unit_test(enums_from_outside_are_checked),
        cmocka_unit_test(a_name_is_plain_and_not_too_long),
        cmocka_unit_test(shapes_are_the_same_only_axis_for_axis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
