#include "tests/unit/unit.h"

#include <stdlib.h>

#include "core/checked.h"
#include "core/files/npy.h"

#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape ", }  \n"
#define EIGHT_AXES "1,1,1,1,1,1,1,1,"

static fa_error err;

/* The buffer has no byte to spare, so that the sanitizer sees any read past its end. */
static bool parse(int version, const char *dictionary, size_t length, fa_npy *array)
{
    static const char signature[] = {'\x93', 'N', 'U', 'M', 'P', 'Y'};
    size_t start = version == 1 ? 10 : 12;
    char *file = calloc(start + length, 1);
    memcpy(file, signature, sizeof signature);
    file[6] = (char)version;
    memcpy(file + 8, &length, start - 8);
    memcpy(file + start, dictionary, length);
    bool ok = fa_npy_parse(file, start + length, array, &err);
    free(file);
    return ok;
}

static void every_version_is_read(void **state)
{
    (void)state;
    const char *text = HEADER("'<f4'", "(2, 3)");
    for (int version = 1; version <= 3; version++) {
        fa_npy array;
        assert_true(parse(version, text, strlen(text), &array));
        assert_int_equal(array.header_bytes, strlen(text) + (version == 1 ? 10 : 12));
        assert_int_equal(array.dtype, FA_F32);
        assert_int_equal(array.rank, 2);
        assert_memory_equal(array.shape, ((uint64_t[]){2, 3}), 16);
        assert_false(array.big_endian || array.fortran_order);
    }
    assert_false(parse(4, text, strlen(text), &(fa_npy){0}));
    assert_contains(err.message, "version 4");
}

static void other_writers_styles_are_read(void **state)
{
    (void)state;
    const char *text = "{\"shape\":(7L,),\"fortran_order\":True,\"descr\":\">i2\"}";
    fa_npy array;
    assert_true(parse(1, text, strlen(text), &array));
    assert_int_equal(array.dtype, FA_I16);
    assert_int_equal(array.rank, 1);
    assert_int_equal(array.shape[0], 7);
    assert_true(array.big_endian && array.fortran_order);
}

static void bad_headers_are_explained(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {HEADER("'|O'", "()"), "pickle"},
        {HEADER("'<V2'", "()"), "bfloat16"},
        {HEADER("'<c8'", "()"), "type <c8 is not supported"},
        {HEADER("''", "()"), "not supported"},
        {HEADER("[('a', '<f4')]", "()"), "structured"},
        {HEADER("'<f4'", "(-1,)"), "malformed"},
        {HEADER("'<f4'", "(1 2)"), "malformed"},
        {HEADER("'<f4'", "(18446744073709551616,)"), "malformed"},
        {HEADER("'<f4'", "(" EIGHT_AXES EIGHT_AXES EIGHT_AXES EIGHT_AXES "1)"), "more than 32 axes"},
        {HEADER("'<f4'", "()") "x", "malformed"},
        {"{'descr': '<f4', 'shape': ()}", "malformed"},
        {"{'descr': '<f4', 'shape': (), 'shape': ()}", "malformed"},
        {"{'a key that is much longer than any real one': 1}", "malformed"},
    };
    for (size_t i = 0; i < FA_COUNT(cases); i++) {
        assert_false(parse(1, cases[i][0], strlen(cases[i][0]), &(fa_npy){0}));
        assert_contains(err.message, cases[i][1]);
    }
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    const char *text = HEADER("'<f4'", "(2, 3)");
    for (size_t length = 0; length <= strcspn(text, "}"); length++) {
        assert_false(parse(1, text, length, &(fa_npy){0}));
    }
    assert_false(fa_npy_parse("\x93NUMPY\1\0\x40\0{'de", 14, &(fa_npy){0}, &err));
    assert_contains(err.message, "cut short");
}

static void any_changed_byte_is_refused_or_makes_sense(void **state)
{
    (void)state;
    char text[] = HEADER("'<f4'", "(2, 3)");
    for (size_t at = 0; at < sizeof text - 1; at++) {
        char original = text[at];
        for (int byte = 0; byte < 256; byte++) {
            text[at] = (char)byte;
            fa_npy array;
            if (parse(1, text, sizeof text - 1, &array)) {
                assert_in_range(array.rank, 1, 2);
                assert_in_range(array.dtype, FA_F64, FA_BOOL);
            }
        }
        text[at] = original;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_is_read),
        cmocka_unit_test(other_writers_styles_are_read),
        cmocka_unit_test(bad_headers_are_explained),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(any_changed_byte_is_refused_or_makes_sense),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
