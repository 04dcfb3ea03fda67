#include "core/checked.h"
#include "core/text.h"
#include "tests/unit/unit.h"

static void utf8_is_accepted_to_the_edges_of_each_length(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "",
        "\x01\x7f",
        "\xc2\x80",
        "\xdf\xbf",
        "\xe0\xa0\x80",
        "\xed\x9f\xbf",
        "\xee\x80\x80",
        "\xef\xbf\xbf",
        "\xf0\x90\x80\x80",
        "\xf4\x8f\xbf\xbf",
    };
    for (size_t i = 0; i < FA_COUNT(texts); i++) {
        assert_true(fa_text_is_utf8(texts[i], strlen(texts[i])));
    }
}

static void what_only_resembles_utf8_is_not(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "\x80",             /* a continuation alone */
        "\xc3",             /* cut short */
        "\xe2\x82z",        /* interrupted */
        "\xc1\xbf",         /* overlong */
        "\xe0\x9f\xbf",     /* overlong */
        "\xf0\x8f\xbf\xbf", /* overlong */
        "\xed\xa0\x80",     /* the first surrogate */
        "\xed\xbf\xbf",     /* the last */
        "\xf4\x90\x80\x80", /* past the last character */
        "\xf8\x90\x80\x80",
    };
    for (size_t i = 0; i < FA_COUNT(texts); i++) {
        assert_false(fa_text_is_utf8(texts[i], strlen(texts[i])));
        assert_false(fa_text_is_plain(texts[i]));
    }
    assert_false(fa_text_is_utf8("a\0b", 3));
    assert_false(fa_text_is_utf8("é", 1));
}

static void plain_text_has_nothing_that_moves_the_cursor(void **state)
{
    (void)state;
    static const char *const texts[] = {"a\n",      "\t",           "\x1f",        "\x7f",
                                        "\xc2\x9f", "\xe2\x80\xa8", "\xe2\x80\xa9"};
    for (size_t i = 0; i < FA_COUNT(texts); i++) {
        assert_false(fa_text_is_plain(texts[i]));
    }
    assert_true(fa_text_is_plain("hôpital ~ 東京\xc2\xa0"));
}

static void every_byte_is_judged_at_every_place(void **state)
{
    (void)state;
    for (size_t at = 0; at < 19; at++) {
        for (int byte = 0; byte < 256; byte++) {
            char text[] = " ~ ~~  ~layer.0. ~~";
            text[at] = (char)byte;
            assert_int_equal(fa_text_is_utf8(text, sizeof text - 1), byte > 0 && byte < 0x80);
            assert_int_equal(fa_text_is_plain(text), byte == 0 || (byte >= 0x20 && byte < 0x7f));
        }
    }
}

static void scrubbing_keeps_all_that_is_plain(void **state)
{
    (void)state;
    char text[] = "\x1b[0m é\xff\xe2\x82 €\n";
    fa_text_scrub(text);
    assert_string_equal(text, "?[0m é??? €?");
}

static void distance_counts_edits(void **state)
{
    (void)state;
    assert_int_equal(fa_text_distance("same", "same"), 0);
    assert_int_equal(fa_text_distance("", "abc"), 3);
    assert_int_equal(fa_text_distance("abc", ""), 3);
    assert_int_equal(fa_text_distance("fc.weight", "fc1.weight"), 1);
    assert_int_equal(fa_text_distance("weight", "wieght"), 1);
    assert_int_equal(fa_text_distance("kitten", "sitting"), 3);

    char longer[300] = "";
    memset(longer, 'x', sizeof longer - 1);
    assert_int_equal(fa_text_distance(longer, "y"), 128);
    assert_int_equal(fa_text_distance(longer, longer + 100), 0);
}

static void appending_stops_at_the_end_of_the_buffer(void **state)
{
    (void)state;
    char text[8] = "a";
    FA_APPEND(text, "%d,", 12);
    assert_string_equal(text, "a12,");
    FA_APPEND(text, "%s", "bcdef");
    FA_APPEND(text, "more");
    assert_string_equal(text, "a12,bcd");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(utf8_is_accepted_to_the_edges_of_each_length),
        cmocka_unit_test(what_only_resembles_utf8_is_not),
        cmocka_unit_test(plain_text_has_nothing_that_moves_the_cursor),
        cmocka_unit_test(every_byte_is_judged_at_every_place),
        cmocka_unit_test(scrubbing_keeps_all_that_is_plain),
        cmocka_unit_test(distance_counts_edits),
        cmocka_unit_test(appending_stops_at_the_end_of_the_buffer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
