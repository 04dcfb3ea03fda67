/* Step's samples, and its two evaluators. They must agree to the bit.
 *
 * A sample has one output, so that holds all that a step writes: the peak, the state's arrays, the model. */
#include "kernels/step/step.h"

#include <float.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/params.h"

static size_t state_arrays(fa_dtype model)
{
    return fa_step_has_master(model) ? 3 : 2;
}

static fa_step_args args_from(const fa_sample *sample, const fa_step_rule *rule, size_t start)
{
    fa_dtype model = sample->output.dtype;
    size_t size = fa_dtype_size(fa_step_state_dtype(model));
    size_t array_bytes = sample->plan.elements * size;
    unsigned char *state = sample->output.data + sizeof(double);
    return (fa_step_args){
        .count = sample->plan.elements - start,
        .rule = rule,
        .sum = fa_array_at(&sample->values, 0, start),
        .totals = &sample->totals,
        .model = state + state_arrays(model) * array_bytes + start * fa_dtype_size(model),
        .momentum = state + start * size,
        .root = state + array_bytes + start * size,
        .master = fa_step_has_master(model) ? state + 2 * array_bytes + start * size : NULL,
        .peak = (double *)sample->output.data,
    };
}

/* The benchmark times Adam. The self-test goes through the forms, at times with a rate that overflows. */
static fa_step_rule rule_of(const fa_sample_plan *plan)
{
    fa_step_form form = plan->awkward ? (fa_step_form)(plan->seed % FA_STEP_FORMS) : FA_STEP_ADAPTIVE;
    return (fa_step_rule){.form = form,
                          .rate = plan->awkward && plan->seed % 7 == 0 ? 1e300 : 0.1,
                          .decay1 = 0.9,
                          .gain1 = 0.1,
                          .decay2 = form == FA_STEP_SIGNED ? 1 : 0.99,
                          .gain2 = 0.01,
                          .tau = 1e-3};
}

/* In some samples, a share of the values are zero, tiny, or at the end of their range. */
static double draw_within(fa_sample *sample, double limit)
{
    const double extremes[] = {0, 1e-42, limit};
    bool has_extremes = sample->plan.awkward && sample->plan.seed % 5 < 2;
    size_t which = has_extremes ? fa_sample_random(sample) % 8 : SIZE_MAX;
    return fa_sample_uniform(sample) * (which < FA_COUNT(extremes) ? extremes[which] : 1);
}

static void draw_value(fa_sample *sample, fa_dtype dtype, void *element)
{
    fa_scalar_store(dtype, element, 0, draw_within(sample, fa_dtype_max(dtype)));
}

static void draw_momentum(fa_sample *sample, fa_dtype dtype, void *element)
{
    fa_scalar_store(dtype, element, 0, draw_within(sample, fmin(fa_dtype_max(dtype), FA_STEP_LIMIT)));
}

static void draw_root(fa_sample *sample, fa_dtype dtype, void *element)
{
    draw_momentum(sample, dtype, element);
    fa_scalar_store(dtype, element, 0, fabs(fa_scalar_load(dtype, element, 0)));
}

bool fa_step_make_sample(fa_sample *sample, fa_error *err)
{
    size_t count = sample->plan.elements;
    fa_dtype model = fa_params_dtype(&sample->params, "model");
    fa_dtype state = fa_step_state_dtype(model);
    size_t bytes = count * (state_arrays(model) * fa_dtype_size(state) + fa_dtype_size(model));
    if (!fa_array_create(&sample->values, fa_params_dtype(&sample->params, "sum"), 1, count, err) ||
        !fa_array_create(&sample->output, model, 1, (sizeof(double) + bytes) / fa_dtype_size(model), err)) {
        return false;
    }
    fa_step_args args = args_from(sample, NULL, 0);
    fa_array_fill(&sample->values, sample, draw_value);
    fa_array_fill(&(fa_array){model, 1, count, args.model}, sample, draw_value);
    fa_array_fill(&(fa_array){state, 1, count, args.momentum}, sample, draw_momentum);
    fa_array_fill(&(fa_array){state, 1, count, args.root}, sample, draw_root);
    if (args.master) {
        fa_array_fill(&(fa_array){state, 1, count, args.master}, sample, draw_value);
    }
    sample->totals = (fa_totals){.weight = 0.75, .delta_weight = sample->plan.fresh ? 0 : 0.5, .count = 2};
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = 2 * bytes;
    return true;
}

static double within(double value, double limit)
{
    return copysign(fmin(fabs(value), limit), value);
}

static double second_moment(const fa_step_rule *rule, double root, double delta)
{
    double moment = root * root;
    double square = delta * delta;
    if (rule->form == FA_STEP_ADAPTIVE || square > moment) {
        return rule->decay2 * moment + rule->gain2 * square;
    }
    return rule->decay2 * moment - (square < moment ? rule->gain2 * square : 0);
}

static void step_first(const fa_step_args *args, fa_dtype model, fa_dtype sum)
{
    const fa_step_rule *rule = args->rule;
    const fa_totals *totals = args->totals;
    fa_dtype state = fa_step_state_dtype(model);
    double state_limit = fmin(fa_dtype_max(state), FA_STEP_LIMIT);

    double delta = within(fa_scalar_load(sum, args->sum, 0) / totals->weight, DBL_MAX);
    delta += (totals->delta_weight / totals->weight - 1) * fa_scalar_load(model, args->model, 0);
    delta = within(delta, FA_STEP_LIMIT);
    double momentum = rule->decay1 * fa_scalar_load(state, args->momentum, 0) + rule->gain1 * delta;
    fa_scalar_store(state, args->momentum, 0, within(momentum, state_limit));
    double move = rule->rate * (rule->form == FA_STEP_NESTEROV ? delta + rule->decay1 * momentum : momentum);
    if (rule->form == FA_STEP_ADAPTIVE || rule->form == FA_STEP_SIGNED) {
        double root = sqrt(second_moment(rule, fa_scalar_load(state, args->root, 0), delta));
        fa_scalar_store(state, args->root, 0, within(root, state_limit));
        move /= root + rule->tau;
    }
    void *moved = fa_step_has_master(model) ? args->master : args->model;
    fa_scalar_store(state, moved, 0, within(fa_scalar_load(state, moved, 0) + move, fa_dtype_max(model)));
    fa_scalar_store(model, args->model, 0, fa_scalar_load(state, moved, 0));
}

void fa_step_evaluate_reference(fa_sample *sample)
{
    fa_step_rule rule = rule_of(&sample->plan);
    double peak = 0;
    for (size_t i = 0; i < sample->plan.elements; i++) {
        fa_step_args args = args_from(sample, &rule, i);
        step_first(&args, sample->output.dtype, sample->values.dtype);
        peak = fmax(peak, fabs(fa_scalar_load(sample->output.dtype, args.model, 0)));
    }
    *args_from(sample, &rule, 0).peak = peak;
}

void fa_step_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    const fa_sample_plan *plan = &sample->plan;
    fa_step_rule rule = rule_of(plan);
    double peak = 0;
    for (size_t start = 0; start < plan->elements; start += plan->piece) {
        fa_step_args args = args_from(sample, &rule, start);
        args.count = fa_min(args.count, plan->piece);
        kernel->launch(&(fa_launch){.step = &args, .workspace = sample->workspace});
        peak = fmax(peak, *args.peak);
    }
    *args_from(sample, &rule, 0).peak = peak;
}
