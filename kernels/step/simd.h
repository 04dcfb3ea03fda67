/* Step over the operations of kernels/simd/vector.h. Include it after an instruction set's header. It follows
 * scalar.h line by line. */
#pragma once

#include "kernels/peak/scalar.h"
#include "kernels/simd/vector.h"
#include "kernels/step/scalar.h"

FA_SIMD fa_vector step_scale(double factor, fa_vector value)
{
    return fa_vector_multiply(fa_vector_splat(factor), value);
}

FA_SIMD fa_vector step_move(const fa_step_args *args, const fa_step_constants *with, size_t i,
                            fa_vector delta, fa_dtype state)
{
    const fa_step_rule *rule = &with->rule;
    void *momentum_at = fa_output_at(state, args->momentum, i);
    fa_vector momentum = fa_vector_add(step_scale(rule->decay1, fa_vector_load(state, momentum_at)),
                                       step_scale(rule->gain1, delta));
    fa_vector_store(state, momentum_at, fa_vector_clamp(momentum, with->state_limit));
    if (rule->form == FA_STEP_PLAIN) {
        return step_scale(rule->rate, momentum);
    }
    if (rule->form == FA_STEP_NESTEROV) {
        return step_scale(rule->rate, fa_vector_add(delta, step_scale(rule->decay1, momentum)));
    }
    void *root_at = fa_output_at(state, args->root, i);
    fa_vector root = fa_vector_load(state, root_at);
    fa_vector before = fa_vector_multiply(root, root);
    fa_vector square = fa_vector_multiply(delta, delta);
    fa_vector gained = step_scale(rule->gain2, square);
    if (rule->form == FA_STEP_SIGNED) {
        gained = fa_vector_multiply(gained, fa_vector_compare(square, before));
    }
    root = fa_vector_root(fa_vector_add(step_scale(rule->decay2, before), gained));
    fa_vector_store(state, root_at, fa_vector_clamp(root, with->state_limit));
    return fa_vector_divide(step_scale(rule->rate, momentum),
                            fa_vector_add(root, fa_vector_splat(rule->tau)));
}

/* Returns the new values, before their last rounding. */
FA_SIMD fa_vector step_lanes(const fa_step_args *args, const fa_step_constants *with, size_t i,
                             fa_dtype model, fa_dtype sum)
{
    void *model_at = fa_output_at(model, args->model, i);
    void *master_at = fa_step_has_master(model) ? fa_output_at(FA_F32, args->master, i) : NULL;
    fa_vector seen = fa_vector_load(model, model_at);
    fa_vector total = fa_vector_load(sum, fa_input_at(sum, args->sum, i));
    fa_vector sent = fa_vector_clamp(fa_vector_divide(total, fa_vector_splat(with->weight)), DBL_MAX);
    fa_vector delta = fa_vector_clamp(fa_vector_add(sent, step_scale(with->base_share, seen)), FA_STEP_LIMIT);
    fa_vector from = fa_step_has_master(model) ? fa_vector_load(FA_F32, master_at) : seen;
    fa_vector move = step_move(args, with, i, delta, fa_step_state_dtype(model));
    fa_vector next = fa_vector_clamp(fa_vector_add(from, move), with->model_limit);
    if (fa_step_has_master(model)) {
        fa_vector_store(FA_F32, master_at, next);
        next = fa_vector_load(FA_F32, master_at);
    }
    fa_vector_store(model, model_at, next);
    return next;
}

FA_SIMD void step(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    const fa_step_args args = *launch->step;
    const fa_step_constants with = fa_step_constants_of(&args, model);
    fa_vector peak = fa_vector_splat(0);
    size_t done = 0;
    for (; done + FA_LANES <= args.count; done += FA_LANES) {
        peak = fa_vector_peak(peak, step_lanes(&args, &with, done, model, sum));
    }
    double lanes[FA_LANES];
    fa_vector_store(FA_F64, lanes, peak);
    fa_step_from(&args, done, fa_peak_of(FA_F64, lanes, FA_LANES), model, sum);
}

FA_REGISTER_SIMD_2(fa_step, FA_OP_STEP, FA_STEP_PARAMS, FA_FLOATS_AND_SUMS, step);
