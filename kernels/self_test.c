#include "kernels/self_test.h"

#include <math.h>
#include <string.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/binned/definition.h"
#include "kernels/op.h"

/* Each is tried with one less and one more. They cover vectors, tiles and the switch to streaming. */
static const size_t lengths[] = {1, 4, 8, 16, 32, 64, 128, 192, 256, 512, 1024, 4096};

/* Some kernels have short cuts that only ordinary values and weights take. */
enum {
    ORDINARY_TRIALS = 4,
    ORDINARY_LENGTH = 531,
};

static bool agree(const fa_sample *expected, const fa_sample *got, size_t index)
{
    fa_dtype dtype = expected->output.dtype;
    const void *right = fa_array_at(&expected->output, 0, index);
    const void *found = fa_array_at(&got->output, 0, index);
    if (expected->tolerance == 0) {
        return memcmp(right, found, fa_dtype_size(dtype)) == 0;
    }
    return fabs(fa_scalar_load(dtype, right, 0) - fa_scalar_load(dtype, found, 0)) <= expected->tolerance;
}

static double output_for_message(const fa_sample *sample, size_t index)
{
    fa_dtype dtype = sample->output.dtype;
    const void *element = fa_array_at(&sample->output, 0, index);
    if (dtype == FA_BINNED) {
        return fa_binned_define_value(element);
    }
    return dtype == FA_EXACT ? (double)fa_whole_load(dtype, element) : fa_scalar_load(dtype, element, 0);
}

static bool compare_evaluators(const fa_kernel *kernel, fa_sample *expected, fa_sample *got, fa_error *err)
{
    const fa_op *op = fa_op_find(kernel->op);
    op->evaluate_reference(expected);
    op->evaluate_kernel(got, kernel);
    for (size_t i = 0; i < expected->output.count; i++) {
        if (!agree(expected, got, i)) {
            return fa_fail(err, FA_CORRUPT, "output %zu should be %.17g, and is %.17g", i,
                           output_for_message(expected, i), output_for_message(got, i));
        }
    }
    return fa_array_guard_intact(&got->output) || fa_fail(err, FA_CORRUPT, "it wrote past its output");
}

static bool try_plan(const fa_kernel *kernel, const fa_sample_plan *plan, fa_error *err)
{
    fa_sample expected = {0};
    fa_sample got = {0};
    bool ok = fa_sample_create(&expected, kernel->op, &kernel->params, plan, err) &&
              fa_sample_create(&got, kernel->op, &kernel->params, plan, err) &&
              compare_evaluators(kernel, &expected, &got, err);
    fa_sample_free(&expected);
    fa_sample_free(&got);
    return ok;
}

/* The other sizes cycle with different periods as the trials go by, so that they meet in many ways. */
static fa_sample_plan plan_trial(size_t trial, size_t elements)
{
    static const size_t widths[] = {1, 3, 8, 33, 70};
    size_t batch = trial / 2 % FA_MAX_BATCH + 1;
    size_t block = (size_t)FA_MIN_BLOCK << trial % 5;
    return (fa_sample_plan){
        .seed = trial + 1,
        .elements = elements,
        .updates = batch + (trial % 3 == 0),
        .batch = batch,
        .sweep = batch,
        .piece = trial % 7 == 0 ? 3 * block : 8192,
        .sparsity = trial % 3 + 1,
        .width = widths[trial % FA_COUNT(widths)],
        .block = block,
        .ascending = trial % 4 < 2,
        .fresh = trial % 2 == 0,
    };
}

bool fa_kernel_self_test(const fa_kernel *kernel, fa_error *err)
{
    size_t awkward_trials = 6 * FA_COUNT(lengths);
    for (size_t trial = 0; trial < awkward_trials + ORDINARY_TRIALS; trial++) {
        bool awkward = trial < awkward_trials;
        fa_sample_plan plan =
            plan_trial(trial, awkward ? lengths[trial / 6] - 1 + trial / 2 % 3 : ORDINARY_LENGTH);
        plan.awkward = awkward;
        plan.whole_weights = !awkward;
        if (!try_plan(kernel, &plan, err)) {
            return fa_fail_within(err, "%s for %s on %s, with %zu elements and a batch of %zu", kernel->name,
                                  fa_backend_name(kernel->backend), fa_isa_name(kernel->isa), plan.elements,
                                  plan.batch);
        }
    }
    return true;
}
