/* The op stack alone, on a clock that the test turns. */
#include "server/base/cost/op_stack.h"

#include <stdlib.h>

#include "tests/unit/unit.h"

enum {
    TAGS = 200
};

typedef struct {
    fa_ended_span by_tag[TAGS];
    uint32_t order[TAGS];
    size_t count;
} endings;

static void note(void *context, const fa_ended_span *span)
{
    endings *seen = context;
    seen->by_tag[span->tag] = *span;
    seen->order[seen->count++] = span->tag;
}

static void top_follows_push_and_pop(void **state)
{
    (void)state;
    fa_op_stack stack = {0};
    endings seen = {0};
    assert_true(fa_op_stack_empty(&stack));
    assert_null(fa_op_stack_top(&stack));

    fa_span_id outer = fa_op_stack_push(&stack, 0, 10);
    fa_span_id inner = fa_op_stack_push(&stack, 1, 13);
    assert_int_equal(fa_op_stack_top(&stack)->id, inner);
    fa_op_stack_pop(&stack, inner, 20, note, &seen);
    assert_int_equal(fa_op_stack_top(&stack)->id, outer);
    fa_op_stack_pop(&stack, outer, 30, note, &seen);

    assert_true(fa_op_stack_empty(&stack));
    assert_int_equal(seen.by_tag[0].total, 20);
    assert_int_equal(seen.by_tag[0].self, 13);
    assert_int_equal(seen.by_tag[1].total, 7);
    assert_int_equal(seen.by_tag[1].self, 7);
}

static void pop_unwinds_the_frames_above(void **state)
{
    (void)state;
    fa_op_stack stack = {0};
    endings seen = {0};
    fa_span_id root = fa_op_stack_push(&stack, 0, 0);
    fa_span_id middle = fa_op_stack_push(&stack, 1, 1);
    fa_op_stack_push(&stack, 2, 3);
    fa_op_stack_push(&stack, 3, 6);
    fa_op_stack_pop(&stack, middle, 10, note, &seen);

    assert_int_equal(seen.count, 3);
    assert_memory_equal(seen.order, ((uint32_t[]){3, 2, 1}), 3 * sizeof(uint32_t));
    assert_int_equal(seen.by_tag[1].total, 9);
    assert_int_equal(seen.by_tag[1].self, 2);
    assert_int_equal(fa_op_stack_top(&stack)->id, root);
}

static void an_ended_id_pops_nothing(void **state)
{
    (void)state;
    fa_op_stack stack = {.last_id = UINT32_MAX - 1};
    endings seen = {0};
    fa_span_id ended = fa_op_stack_push(&stack, 0, 0);
    fa_op_stack_pop(&stack, ended, 1, note, &seen);
    fa_span_id successor = fa_op_stack_push(&stack, 1, 2);
    fa_op_stack_pop(&stack, ended, 3, note, &seen);
    fa_op_stack_pop(&stack, 0, 3, note, &seen);

    assert_int_not_equal(successor, 0);
    assert_int_equal(seen.count, 1);
    assert_int_equal(fa_op_stack_top(&stack)->id, successor);
}

static void a_full_stack_leaves_the_time_with_its_top(void **state)
{
    (void)state;
    fa_op_stack stack = {0};
    endings seen = {0};
    for (uint32_t tag = 0; tag < FA_OP_STACK_DEPTH; tag++) {
        assert_int_not_equal(fa_op_stack_push(&stack, tag, 0), 0);
    }
    assert_int_equal(fa_op_stack_push(&stack, FA_OP_STACK_DEPTH, 5), 0);
    fa_op_stack_clear(&stack, 9, note, &seen);

    assert_true(fa_op_stack_empty(&stack));
    assert_int_equal(seen.count, FA_OP_STACK_DEPTH);
    assert_int_equal(seen.by_tag[FA_OP_STACK_DEPTH - 1].self, 9);
}

/* The reference is the definition: each tick belongs to the span that is on top. */
static void check_random_walk(unsigned seed)
{
    fa_op_stack stack = {0};
    endings seen = {0};
    fa_span_id ids[TAGS] = {0};
    uint64_t on_top[TAGS] = {0};
    uint64_t now = 0;
    fa_op_stack_push(&stack, 0, now);
    for (uint32_t tag = 1; tag < TAGS; tag++) {
        if (rand_r(&seed) % 3 == 0) {
            ids[tag] = fa_op_stack_push(&stack, tag, now);
        } else {
            fa_op_stack_pop(&stack, ids[(unsigned)rand_r(&seed) % tag], now, note, &seen);
        }
        uint64_t ticks = (uint64_t)rand_r(&seed) % 1000;
        on_top[fa_op_stack_top(&stack)->tag] += ticks;
        now += ticks;
    }
    fa_op_stack_clear(&stack, now, note, &seen);

    uint64_t selves = 0;
    for (size_t tag = 0; tag < TAGS; tag++) {
        assert_int_equal(seen.by_tag[tag].self, on_top[tag]);
        selves += seen.by_tag[tag].self;
    }
    assert_int_equal(selves, seen.by_tag[0].total);
}

static void self_times_add_up_however_spans_end(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < 200; seed++) {
        check_random_walk(seed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(top_follows_push_and_pop),
        cmocka_unit_test(pop_unwinds_the_frames_above),
        cmocka_unit_test(an_ended_id_pops_nothing),
        cmocka_unit_test(a_full_stack_leaves_the_time_with_its_top),
        cmocka_unit_test(self_times_add_up_however_spans_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
