#include <errno.h>

#include "core/text.h"
#include "fedagg/error.h"
#include "tests/unit/unit.h"

static void each_code_has_a_name_of_its_own(void **state)
{
    (void)state;
    for (int code = 0; code < FA_CODE_COUNT; code++) {
        assert_int_equal(fa_code_from_name(fa_code_name((fa_code)code), FA_CODE_COUNT), code);
    }
    assert_string_equal(fa_code_name(FA_STALE_ROUND), "stale_round");
    assert_string_equal(fa_code_name(FA_CODE_COUNT), "unknown");
    assert_int_equal(fa_code_from_name("from_a_later_version", FA_INVALID), FA_INVALID);
}

static void context_goes_before_the_message_and_keeps_the_code(void **state)
{
    (void)state;
    fa_error err;
    assert_false(fa_fail(&err, FA_CORRUPT, "byte %d is %s", 7, "100%s wrong"));
    assert_false(fa_fail_within(&err, "tensor '%s'", "w"));
    assert_int_equal(err.code, FA_CORRUPT);
    assert_string_equal(err.message, "tensor 'w': byte 7 is 100%s wrong");
}

static void a_message_may_quote_the_one_it_replaces(void **state)
{
    (void)state;
    fa_error err;
    fa_error_set(&err, FA_IO, "first");
    fa_error_set(&err, FA_BUSY, "second, after %s", err.message);
    assert_string_equal(err.message, "second, after first");
}

static void errno_chooses_the_code_and_is_kept(void **state)
{
    (void)state;
    static const int cases[][2] = {{ENOENT, FA_NOT_FOUND}, {ENOMEM, FA_NO_MEMORY}, {ENOSPC, FA_IO}};
    fa_error err;
    for (size_t i = 0; i < 3; i++) {
        errno = cases[i][0];
        fa_error_set_errno(&err, "cannot write %s", "x");
        assert_int_equal(errno, cases[i][0]);
        assert_int_equal(err.code, cases[i][1]);
    }
    assert_string_equal(err.message, "cannot write x: No space left on device");
}

static void a_message_stays_plain_text_whatever_it_quotes(void **state)
{
    (void)state;
    fa_error err;
    fa_error_set(&err, FA_BAD_NAME, "'%s'", "a\nb\xff");
    assert_string_equal(err.message, "'a?b?'");

    /* Cut short in the middle of a character. */
    fa_error_set(&err, FA_BAD_NAME, "%*s%s", (int)sizeof err.message - 2, "", "é");
    assert_int_equal(strlen(err.message), sizeof err.message - 1);
    assert_true(fa_text_is_plain(err.message));
    fa_error_prefix(&err, "context");
    assert_memory_equal(err.message, "context: ", 9);
    assert_int_equal(strlen(err.message), sizeof err.message - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_code_has_a_name_of_its_own),
        cmocka_unit_test(context_goes_before_the_message_and_keeps_the_code),
        cmocka_unit_test(a_message_may_quote_the_one_it_replaces),
        cmocka_unit_test(errno_chooses_the_code_and_is_kept),
        cmocka_unit_test(a_message_stays_plain_text_whatever_it_quotes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
