#include "core/pages.h"
#include "tests/unit/unit.h"

enum {
    ROOM = 9000,
    UNTOUCHED = 0xee
};

static void a_cold_copy_is_exact_at_every_alignment(void **state)
{
    (void)state;
    static uint8_t from[ROOM];
    static uint8_t to[ROOM];
    static uint8_t expected[ROOM];
    for (size_t i = 0; i < ROOM; i++) {
        from[i] = (uint8_t)(i % 251);
    }
    const size_t sizes[] = {0, 1, 4095, 4096, 4097, 8191};
    for (size_t offset = 0; offset < 130; offset++) {
        for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
            memset(to, UNTOUCHED, ROOM);
            memset(expected, UNTOUCHED, ROOM);
            memcpy(expected + offset, from + 3, sizes[i]);
            fa_pages_copy_cold(to + offset, from + 3, sizes[i]);
            assert_memory_equal(to, expected, ROOM);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_cold_copy_is_exact_at_every_alignment)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
