#include "server/base/cost/op_stack.h"

static void unwind_to(fa_op_stack *stack, uint32_t depth, uint64_t now, fa_span_sink *sink, void *context)
{
    while (stack->depth > depth) {
        const fa_frame *frame = &stack->frames[--stack->depth];
        uint64_t total = now - frame->started;
        if (!fa_op_stack_empty(stack)) {
            stack->frames[stack->depth - 1].within += total;
        }
        fa_ended_span span = {
            .started = frame->started, .total = total, .self = total - frame->within, .tag = frame->tag};
        sink(context, &span);
    }
}

fa_span_id fa_op_stack_push(fa_op_stack *stack, uint32_t tag, uint64_t now)
{
    if (fa_op_stack_full(stack)) {
        return 0;
    }
    stack->last_id = stack->last_id % UINT32_MAX + 1; /* never 0 */
    stack->frames[stack->depth++] = (fa_frame){.started = now, .id = stack->last_id, .tag = tag};
    return stack->last_id;
}

void fa_op_stack_pop(fa_op_stack *stack, fa_span_id id, uint64_t now, fa_span_sink *sink, void *context)
{
    for (uint32_t depth = 0; depth < stack->depth; depth++) {
        if (stack->frames[depth].id == id) {
            unwind_to(stack, depth, now, sink, context);
        }
    }
}

void fa_op_stack_clear(fa_op_stack *stack, uint64_t now, fa_span_sink *sink, void *context)
{
    unwind_to(stack, 0, now, sink, context);
}
