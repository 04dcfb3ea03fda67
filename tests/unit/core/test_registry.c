#include "core/registry.h"
#include "tests/unit/unit.h"

static const struct {
    const char *name;
    int sides;
} shapes[] = {{"triangle", 3}, {"square", 4}, {"hexagon", 6}};

static const fa_registry registry = FA_REGISTRY("shape", shapes);

static void rows_are_found_by_place_and_by_name(void **state)
{
    (void)state;
    fa_error err = {0};
    assert_int_equal(registry.count, 3);
    for (size_t i = 0; i < registry.count; i++) {
        assert_ptr_equal(fa_registry_at(&registry, i), &shapes[i]);
        assert_ptr_equal(fa_registry_find(&registry, shapes[i].name), &shapes[i]);
        assert_ptr_equal(fa_registry_require(&registry, shapes[i].name, &err), &shapes[i]);
    }
    assert_int_equal(err.code, FA_OK);
}

static void only_the_exact_name_matches(void **state)
{
    (void)state;
    assert_null(fa_registry_find(&registry, ""));
    assert_null(fa_registry_find(&registry, "Square"));
    assert_null(fa_registry_find(&registry, "squares"));
}

static void an_unknown_name_is_answered_with_the_known_ones(void **state)
{
    (void)state;
    fa_error err;
    assert_null(fa_registry_require(&registry, "circle", &err));
    assert_int_equal(err.code, FA_INVALID);
    assert_string_equal(err.message, "unknown shape 'circle'; choose from: triangle, square, hexagon");

    char longer[2 * sizeof err.message] = "";
    memset(longer, 'x', sizeof longer - 1);
    assert_null(fa_registry_require(&registry, longer, &err));
    assert_contains(err.message, "triangle, square, hexagon");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_are_found_by_place_and_by_name),
        cmocka_unit_test(only_the_exact_name_matches),
        cmocka_unit_test(an_unknown_name_is_answered_with_the_known_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
