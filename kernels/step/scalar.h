/* The step, an element at a time: the reference, and the tail of the SIMD kernels. */
#pragma once

#include <float.h>

#include "kernels/element.h"
#include "kernels/step/step.h"

/* What is the same for every element of a launch. */
typedef struct {
    fa_step_rule rule;
    double weight, base_share;
    double model_limit, state_limit;
} fa_step_constants;

FA_INLINE fa_step_constants fa_step_constants_of(const fa_step_args *args, fa_dtype model)
{
    return (fa_step_constants){.rule = *args->rule,
                               .weight = args->totals->weight,
                               .base_share = args->totals->delta_weight / args->totals->weight - 1,
                               .model_limit = fa_dtype_max(model),
                               .state_limit = model == FA_F64 ? FA_STEP_LIMIT : FLT_MAX};
}

FA_INLINE double fa_step_hold(double value, double limit)
{
    return fa_clamp(value, -limit, limit);
}

/* Brings the moments up to date, and returns how far the element moves. That may be infinite, but not NaN. */
FA_INLINE double fa_step_move(const fa_step_args *args, const fa_step_constants *with, size_t i, double delta,
                              fa_dtype state)
{
    const fa_step_rule *rule = &with->rule;
    double momentum = rule->decay1 * fa_element_load(state, args->momentum, i) + rule->gain1 * delta;
    fa_element_store(state, args->momentum, i, fa_step_hold(momentum, with->state_limit));
    if (rule->form == FA_STEP_PLAIN) {
        return rule->rate * momentum;
    }
    if (rule->form == FA_STEP_NESTEROV) {
        return rule->rate * (delta + rule->decay1 * momentum);
    }
    double root = fa_element_load(state, args->root, i);
    double before = root * root;
    double square = delta * delta;
    double gained = rule->gain2 * square;
    if (rule->form == FA_STEP_SIGNED) {
        gained *= (square > before) - (square < before);
    }
    root = sqrt(rule->decay2 * before + gained);
    fa_element_store(state, args->root, i, fa_step_hold(root, with->state_limit));
    return rule->rate * momentum / (root + rule->tau);
}

/* Finishes a launch whose elements before `start` are done, and have that peak before their last rounding. */
FA_INLINE void fa_step_from(const fa_step_args *args, size_t start, double peak, fa_dtype model, fa_dtype sum)
{
    const fa_step_constants with = fa_step_constants_of(args, model);
    for (size_t i = start; i < args->count; i++) {
        double seen = fa_element_load(model, args->model, i);
        double sent = fa_step_hold(fa_element_load(sum, args->sum, i) / with.weight, DBL_MAX);
        double delta = fa_step_hold(sent + with.base_share * seen, FA_STEP_LIMIT);
        double from = fa_step_has_master(model) ? fa_element_load(FA_F32, args->master, i) : seen;
        double move = fa_step_move(args, &with, i, delta, fa_step_state_dtype(model));
        double next = fa_step_hold(from + move, with.model_limit);
        if (fa_step_has_master(model)) {
            fa_element_store(FA_F32, args->master, i, next);
            next = fa_element_load(FA_F32, args->master, i);
        }
        fa_element_store(model, args->model, i, next);
        peak = fabs(next) > peak ? fabs(next) : peak;
    }
    fa_element rounded; /* rounding keeps the order, so the peak needs only its own */
    fa_element_store(model, &rounded, 0, peak);
    *args->peak = fa_element_load(model, &rounded, 0);
}
