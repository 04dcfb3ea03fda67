#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/run/activity.h"
#include "tests/unit/unit.h"

static void note(fa_activity *activity, int number, uint64_t round)
{
    char name[32];
    snprintf(name, sizeof name, "site-%d", number);
    fa_activity_note_receipt(activity, &(fa_update_meta){.client = name, .round = round, .weight = 1}, NULL);
}

static const fa_activity_client *find(const fa_activity_copy *copy, const char *name)
{
    for (size_t i = 0; i < copy->count; i++) {
        if (strcmp(copy->clients[i].name, name) == 0) {
            return &copy->clients[i];
        }
    }
    return NULL;
}

static void a_full_board_forgets_whoever_has_been_silent_for_longest(void **state)
{
    (void)state;
    fa_error err;
    fa_activity *activity = fa_activity_create(&err);
    for (int number = 0; number < FA_ACTIVITY_CLIENTS; number++) {
        note(activity, number, 1);
    }
    note(activity, 0, 2);
    note(activity, -1, 2); /* in place of site-1 */
    note(activity, 1, 2);  /* and that in place of site-2 */
    note(activity, -1, 3);

    fa_activity_copy *copy = fa_activity_read(activity, &err);
    assert_int_equal(copy->count, FA_ACTIVITY_CLIENTS);
    assert_int_equal(copy->events.forgotten, 2);
    assert_null(find(copy, "site-2"));
    assert_non_null(find(copy, "site-3"));
    assert_int_equal(find(copy, "site-0")->norms[1].round, 1);
    assert_int_equal(find(copy, "site-1")->norms[1].round, 0);
    assert_int_equal(find(copy, "site--1")->norms[1].round, 2);
    free(copy);
    fa_activity_free(activity);
}

static void a_late_fold_finds_its_own_round(void **state)
{
    (void)state;
    fa_error err;
    fa_activity *activity = fa_activity_create(&err);
    note(activity, 0, 1);
    note(activity, 0, 2);
    fa_staged_update update = {.meta = {.client = "site-0", .round = 1, .weight = 1}, .norm = 5};
    fa_activity_note_fold(activity, (fa_staged_update *[]){&update}, 1, 1);

    fa_activity_copy *copy = fa_activity_read(activity, &err);
    assert_true(isnan(copy->clients[0].norms[0].norm));
    assert_true(copy->clients[0].norms[1].norm == 5);
    free(copy);
    fa_activity_free(activity);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_board_forgets_whoever_has_been_silent_for_longest),
        cmocka_unit_test(a_late_fold_finds_its_own_round),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
