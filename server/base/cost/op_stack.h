/* The op stack: the spans that one request has open, outermost first. The request owns it, and one thread at
 * a time uses it.
 *
 * It reads no clock: time is passed in. A span's total time runs from its push to its pop, and its self time
 * is the part during which it was on top. Exactly one span is on top at each instant, so the self times of a
 * span and of all within it add up to its total, however they are unwound. */
#pragma once

#include "fedagg/cost.h"

enum {
    FA_OP_STACK_DEPTH = 6
};

typedef struct {
    uint64_t started;
    uint64_t within; /* the total time of its children that have ended */
    fa_span_id id;
    uint32_t tag; /* the owner's */
} fa_frame;

/* A zeroed stack is empty. */
typedef struct {
    uint32_t depth;
    fa_span_id last_id;
    fa_frame frames[FA_OP_STACK_DEPTH];
} fa_op_stack;

typedef struct {
    uint64_t started, total, self;
    uint32_t tag;
} fa_ended_span;

/* Is told of each span that ends, innermost first. */
typedef void fa_span_sink(void *context, const fa_ended_span *span);

static inline bool fa_op_stack_empty(const fa_op_stack *stack)
{
    return stack->depth == 0;
}

static inline bool fa_op_stack_full(const fa_op_stack *stack)
{
    return stack->depth == FA_OP_STACK_DEPTH;
}

/* NULL if the stack is empty. */
static inline const fa_frame *fa_op_stack_top(const fa_op_stack *stack)
{
    return fa_op_stack_empty(stack) ? NULL : &stack->frames[stack->depth - 1];
}

/* Gives 0 if the stack is full. */
fa_span_id fa_op_stack_push(fa_op_stack *stack, uint32_t tag, uint64_t now);
/* Ends that span and those above it. Does nothing if it is not on the stack. */
void fa_op_stack_pop(fa_op_stack *stack, fa_span_id id, uint64_t now, fa_span_sink *sink, void *context);
/* Ends every span. */
void fa_op_stack_clear(fa_op_stack *stack, uint64_t now, fa_span_sink *sink, void *context);
