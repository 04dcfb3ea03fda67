#include <stdio.h>
#include <stdlib.h>

#include "core/map.h"
#include "tests/unit/unit.h"

enum {
    MOST_KEYS = 500
};

static void a_zeroed_or_cleared_map_is_empty(void **state)
{
    (void)state;
    fa_map map = {0};
    fa_error err;
    for (int use = 0; use < 2; use++) {
        assert_null(fa_map_find(&map, ""));
        fa_map_remove(&map, "");
        assert_int_equal(map.count, 0);
        assert_non_null(fa_map_add(&map, "", &err));
        assert_non_null(fa_map_find(&map, ""));
        fa_map_clear(&map);
    }
}

static void assert_holds(const fa_map *map, const bool *present, size_t key_count)
{
    size_t count = 0;
    for (size_t i = 0; i < key_count; i++) {
        char copy[24];
        snprintf(copy, sizeof copy, "%zu", i);
        const fa_map_slot *slot = fa_map_find(map, copy);
        assert_int_equal(slot ? slot->index : SIZE_MAX, present[i] ? i : SIZE_MAX);
        count += present[i];
    }
    assert_int_equal(map->count, count);
}

/* Adds and removes keys at random, beside an array that says which should be there. */
static void churn(size_t key_count, int steps)
{
    char keys[MOST_KEYS][24];
    bool present[MOST_KEYS] = {false};
    unsigned short seed[3] = {1, 2, 3};
    fa_map map = {0};
    fa_error err;
    for (int step = 0; step < steps; step++) {
        size_t i = (size_t)nrand48(seed) % key_count;
        snprintf(keys[i], sizeof keys[i], "%zu", i);
        if (present[i]) {
            fa_map_remove(&map, keys[i]);
        } else {
            fa_map_add(&map, keys[i], &err)->index = i;
        }
        present[i] = !present[i];
        assert_holds(&map, present, key_count);
    }
    fa_map_clear(&map);
}

static void keys_survive_growth(void **state)
{
    (void)state;
    churn(MOST_KEYS, 1000);
}

/* In small tables, runs of colliding keys often wrap around the end. */
static void keys_survive_the_removal_of_their_neighbours(void **state)
{
    (void)state;
    for (int table = 0; table < 200; table++) {
        churn(8, 200);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zeroed_or_cleared_map_is_empty),
        cmocka_unit_test(keys_survive_growth),
        cmocka_unit_test(keys_survive_the_removal_of_their_neighbours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
