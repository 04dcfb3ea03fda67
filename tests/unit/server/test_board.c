#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/run/activity.h"
#include "tests/unit/unit.h"

static void note(fa_board *board, int number, uint64_t round)
{
    char name[32];
    snprintf(name, sizeof name, "site-%d", number);
    fa_board_note_receipt(board, &(fa_claim){.client = name, .round = round, .weight = 1}, NULL);
}

static const fa_board_client *find(const fa_board_copy *copy, const char *name)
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
    fa_board *board = fa_board_create(&err);
    for (int number = 0; number < FA_BOARD_CLIENTS; number++) {
        note(board, number, 1);
    }
    note(board, 0, 2);
    note(board, -1, 2); /* in place of site-1 */
    note(board, 1, 2);  /* and that in place of site-2 */
    note(board, -1, 3);

    fa_board_copy *copy = fa_board_read(board, &err);
    assert_int_equal(copy->count, FA_BOARD_CLIENTS);
    assert_int_equal(copy->events.forgotten, 2);
    assert_null(find(copy, "site-2"));
    assert_non_null(find(copy, "site-3"));
    assert_int_equal(find(copy, "site-0")->norms[1].round, 1);
    assert_int_equal(find(copy, "site-1")->norms[1].round, 0);
    assert_int_equal(find(copy, "site--1")->norms[1].round, 2);
    free(copy);
    fa_board_free(board);
}

static void a_late_fold_finds_its_own_round(void **state)
{
    (void)state;
    fa_error err;
    fa_board *board = fa_board_create(&err);
    note(board, 0, 1);
    note(board, 0, 2);
    fa_update update = {.claim = {.client = "site-0", .round = 1, .weight = 1}, .norm = 5};
    fa_board_note_fold(board, (fa_update *[]){&update}, 1, 1);

    fa_board_copy *copy = fa_board_read(board, &err);
    assert_true(isnan(copy->clients[0].norms[0].norm));
    assert_true(copy->clients[0].norms[1].norm == 5);
    free(copy);
    fa_board_free(board);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_board_forgets_whoever_has_been_silent_for_longest),
        cmocka_unit_test(a_late_fold_finds_its_own_round),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
