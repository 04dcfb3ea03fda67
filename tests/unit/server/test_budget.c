/* The staging budget under random traffic. Each room is filled with its own byte, which shows any overlap. */
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/ingest/budget.h"
#include "tests/unit/unit.h"

enum {
    ROOMS = 40,
    STEPS = 2000,
    MARK_EVERY = 16 << 10,
};

#define LIMIT (32 * FA_MIB)
#define LONG_AGO (fa_now() - 3600 * FA_SECOND) /* a request this old does not wait */

static fa_budget *create(void)
{
    fa_error err;
    fa_budget *budget = fa_budget_create((fa_usage){LIMIT, UINT64_MAX / 2}, &err);
    assert_non_null(budget);
    return budget;
}

static fa_room take(fa_budget *budget, uint64_t size)
{
    fa_room room;
    fa_error err;
    assert_int_equal(fa_budget_take(budget, size, 0, LONG_AGO, &room, &err), FA_ROOM_GRANTED);
    return room;
}

static void mark(const fa_room *room, char owner)
{
    for (uint64_t at = 0; at < room->capacity; at += MARK_EVERY) {
        room->memory[at] = owner;
    }
}

static void check_and_return(fa_budget *budget, fa_room *room, char owner)
{
    for (uint64_t at = 0; at < room->capacity; at += MARK_EVERY) {
        assert_int_equal(room->memory[at], owner);
    }
    fa_budget_return_memory(budget, room);
}

static uint64_t charge_of(const fa_room *room)
{
    return room->is_ring && room->capacity == FA_SMALLEST_RING ? 0 : room->capacity;
}

static void rooms_never_overlap_or_exceed_the_budget(void **state)
{
    (void)state;
    static const uint64_t sizes[] = {1000, 3 * FA_MIB, 9 * FA_MIB, 2 * LIMIT};
    fa_budget *budget = create();
    fa_room rooms[ROOMS] = {0};
    unsigned seed = 1;
    for (int step = 0; step < STEPS; step++) {
        int index = rand_r(&seed) % ROOMS;
        fa_room *room = &rooms[index];
        fa_room next = {0};
        if (!room->memory) {
            next = take(budget, sizes[(size_t)rand_r(&seed) % FA_COUNT(sizes)]);
        } else if (room->is_ring || room->capacity <= 2 * FA_MIB ||
                   !fa_budget_take_ring_for(budget, room, 2 * FA_MIB, &next)) {
            next = (fa_room){0};
        }
        check_and_return(budget, room, (char)index);
        *room = next;
        mark(room, (char)index);

        uint64_t held = 0;
        for (int i = 0; i < ROOMS; i++) {
            held += charge_of(&rooms[i]);
        }
        assert_int_equal(fa_budget_usage(budget).memory, held);
        assert_in_range(held, 0, LIMIT);
    }
    for (int i = 0; i < ROOMS; i++) {
        check_and_return(budget, &rooms[i], (char)i);
    }
    assert_int_equal(fa_budget_usage(budget).memory, 0);
    fa_budget_free(budget);
}

static void rings_give_back_what_they_borrowed(void **state)
{
    (void)state;
    fa_budget *budget = create();
    fa_room rings[ROOMS];
    for (int i = 0; i < ROOMS; i++) {
        rings[i] = take(budget, 2 * LIMIT);
        assert_true(rings[i].is_ring);
    }
    assert_in_range(fa_budget_usage(budget).memory, LIMIT / 2, LIMIT / 4 * 3);
    for (int i = 0; i < ROOMS; i++) {
        fa_budget_return_memory(budget, &rings[i]);
    }
    fa_room largest = take(budget, LIMIT / 8 * 7);
    assert_false(largest.is_ring);
    fa_budget_return_memory(budget, &largest);
    fa_budget_free(budget);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rooms_never_overlap_or_exceed_the_budget),
        cmocka_unit_test(rings_give_back_what_they_borrowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
