/* Step: a server optimiser's move from a tensor's sum to its next value, in one pass. Any thread may launch
 * it, on arrays that the caller owns.
 *
 *     D = S / W + (Wd / W - 1) x           the mean's distance from the model, with no x in it for deltas
 *     m = decay1 m + gain1 D
 *     v = decay2 v + gain2 D^2             FA_STEP_SIGNED multiplies the last term by sign(D^2 - v)
 *     x = x + rate m / (sqrt(v) + tau)     FA_STEP_PLAIN has no v, and does not divide
 *     x = x + rate (D + decay1 m)          FA_STEP_NESTEROV, which has no v either
 *
 * It is the root of v that is kept, since that has the range of the model's values where v has its square.
 * Every kernel takes the same steps in f64, with nothing fused, and so gives the same bits. */
#pragma once

#include "kernels/op.h"

#define FA_OP_STEP "Step"

/* clang-format off */
#define FA_STEP_PARAMS(model, sum) {FA_DENSE, {{"sum", FA_INPUT, sum}, {"model", FA_OUTPUT, model}}}
/* clang-format on */

/* D and the moments are held to this, so that their squares can be added in f64. */
#define FA_STEP_LIMIT 0x1p500

typedef enum {
    FA_STEP_PLAIN,
    FA_STEP_ADAPTIVE,
    FA_STEP_SIGNED,
    FA_STEP_NESTEROV,
    FA_STEP_FORMS
} fa_step_form;

/* All finite. Decays and gains are from 0 to 1, and tau is positive. */
typedef struct {
    fa_step_form form;
    double rate, decay1, gain1, decay2, gain2, tau;
} fa_step_rule;

/* Pointers are aligned to their elements, and totals->weight is positive. All that is stored is finite. */
typedef struct fa_step_args {
    size_t count;
    const fa_step_rule *rule;
    const void *sum;
    const fa_totals *totals;
    void *model;
    void *momentum, *root; /* m and sqrt(v), in the state's type */
    void *master;          /* if the model has one: the step moves this, and the model is this, rounded */
    double *peak;          /* gets the largest magnitude in the new model */
} fa_step_args;

static inline fa_dtype fa_step_state_dtype(fa_dtype model)
{
    return model == FA_F64 ? FA_F64 : FA_F32;
}

static inline bool fa_step_has_master(fa_dtype model)
{
    return fa_step_state_dtype(model) != model;
}

bool fa_step_infer_abstract(const fa_operands *operands, fa_abstract *abstract, fa_error *err);

bool fa_step_make_sample(fa_sample *sample, fa_error *err);
void fa_step_evaluate_reference(fa_sample *sample);
void fa_step_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel);
