#include "core/clock.h"
#include "server/base/queue.h"
#include "tests/unit/unit.h"

typedef struct item {
    int value;
    STAILQ_ENTRY(item) link;
} item;

typedef struct {
    fa_worker worker;
    fa_queue queue;
    int taken;
    bool was_out_of_order;
} fixture;

static void set_up(fixture *self)
{
    *self = (fixture){.queue = FA_QUEUE_OF(item, &self->worker)};
    fa_worker_init(&self->worker);
}

static void items_leave_in_the_order_that_they_came(void **state)
{
    (void)state;
    fixture self;
    set_up(&self);
    item items[4];
    for (size_t i = 0; i < 3; i++) {
        assert_true(fa_queue_push(&self.queue, &items[i]));
    }
    assert_ptr_equal(fa_queue_take(&self.queue), &items[0]);
    assert_int_equal(self.queue.length, 2);

    STAILQ_HEAD(, item) list = STAILQ_HEAD_INITIALIZER(list);
    STAILQ_INSERT_TAIL(&list, &items[0], link);
    FA_QUEUE_MOVE_ALL(&self.queue, &list);
    assert_ptr_equal(STAILQ_NEXT(&items[0], link), &items[1]);
    assert_ptr_equal(STAILQ_NEXT(&items[1], link), &items[2]);
    assert_null(STAILQ_NEXT(&items[2], link));
    assert_null(fa_queue_take(&self.queue));

    fa_queue_push(&self.queue, &items[3]);
    assert_ptr_equal(fa_queue_wait_for_item(&self.queue), &items[3]);
    assert_null(fa_queue_take_all(&self.queue));
}

static void a_closed_queue_refuses_items_and_keeps_those_that_it_has(void **state)
{
    (void)state;
    fixture self;
    set_up(&self);
    item items[2];
    fa_queue_push(&self.queue, &items[0]);
    fa_queue_set_closed(&self.queue, true);
    assert_false(fa_queue_push(&self.queue, &items[1]));
    assert_ptr_equal(fa_queue_take(&self.queue), &items[0]);
    assert_null(fa_queue_take(&self.queue));
    fa_queue_set_closed(&self.queue, false);
    assert_true(fa_queue_push(&self.queue, &items[1]));
}

static void a_wait_ends_with_a_push_a_wake_up_the_deadline_or_a_stop(void **state)
{
    (void)state;
    fixture self;
    set_up(&self);
    item left;
    fa_queue_push(&self.queue, &left);
    assert_true(fa_worker_wait(&self.worker, FA_NO_DEADLINE));
    fa_worker_wake(&self.worker);
    assert_true(fa_worker_wait(&self.worker, FA_NO_DEADLINE));

    uint64_t deadline = fa_now() + 20 * FA_MILLISECOND;
    assert_true(fa_worker_wait(&self.worker, deadline));
    assert_true(fa_now() >= deadline);

    fa_worker_stop(&self.worker);
    assert_false(fa_worker_wait(&self.worker, FA_NO_DEADLINE));
    assert_ptr_equal(fa_queue_wait_for_item(&self.queue), &left);
    assert_null(fa_queue_wait_for_item(&self.queue));
}

static uint64_t count_items(void *context)
{
    fixture *self = context;
    for (const item *next; (next = fa_queue_take(&self->queue));) {
        self->was_out_of_order |= next->value != self->taken++;
    }
    return FA_NO_DEADLINE;
}

static void a_worker_takes_every_item_before_it_stops(void **state)
{
    (void)state;
    static item items[10000];
    fixture self;
    set_up(&self);
    fa_error err;
    assert_true(fa_worker_start(&self.worker, "test", count_items, &self, &err));
    for (int i = 0; i < 10000; i++) {
        items[i].value = i;
        fa_queue_push(&self.queue, &items[i]);
    }
    fa_worker_stop(&self.worker);
    assert_int_equal(self.taken, 10000);
    assert_false(self.was_out_of_order);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_leave_in_the_order_that_they_came),
        cmocka_unit_test(a_closed_queue_refuses_items_and_keeps_those_that_it_has),
        cmocka_unit_test(a_wait_ends_with_a_push_a_wake_up_the_deadline_or_a_stop),
        cmocka_unit_test(a_worker_takes_every_item_before_it_stops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
