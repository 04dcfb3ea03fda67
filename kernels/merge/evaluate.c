/* Merge's samples, and its two evaluators. They must agree to the bit.
 *
 * The other binned sum is made from terms that the sample keeps as its keys, and the reference folds those.
 */
#include "kernels/merge/merge.h"

#include <string.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/binned/definition.h"
#include "kernels/params.h"

enum {
    TERMS = 2
};

static void fold_terms(const fa_sample *sample, const fa_array *sums)
{
    for (size_t k = 0; k < TERMS; k++) {
        for (size_t i = 0; i < sums->count; i++) {
            fa_binned_define_add(fa_array_at(sums, 0, i), *(const double *)fa_array_at(&sample->keys, k, i));
        }
    }
}

bool fa_merge_make_sample(fa_sample *sample, fa_error *err)
{
    fa_dtype dtype = fa_params_dtype(&sample->params, "sum");
    size_t count = sample->plan.elements;
    if (!fa_array_create(&sample->values, dtype, 1, count, err) ||
        !fa_array_create(&sample->output, dtype, 1, count, err)) {
        return false;
    }
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = 2 * fa_array_bytes(&sample->output);
    if (dtype != FA_BINNED) {
        fa_array_fill(&sample->values, sample, fa_sample_draw);
        fa_array_fill(&sample->output, sample, fa_sample_draw);
        return true;
    }
    if (!fa_array_create(&sample->keys, FA_F64, TERMS, count, err)) {
        return false;
    }
    fa_array_fill(&sample->keys, sample, fa_binned_draw);
    fa_array_fill(&sample->output, sample, fa_binned_draw);
    memset(sample->values.data, 0, fa_array_bytes(&sample->values));
    fold_terms(sample, &sample->values);
    return true;
}

void fa_merge_evaluate_reference(fa_sample *sample)
{
    fa_dtype dtype = sample->output.dtype;
    if (dtype == FA_BINNED) {
        fold_terms(sample, &sample->output);
        return;
    }
    for (size_t i = 0; i < sample->plan.elements; i++) {
        const void *other = fa_array_at(&sample->values, 0, i);
        void *sum = fa_array_at(&sample->output, 0, i);
        if (dtype == FA_EXACT) {
            fa_whole_store(dtype, sum, fa_whole_load(dtype, sum) + fa_whole_load(dtype, other));
        } else {
            fa_scalar_store(dtype, sum, 0, fa_scalar_load(dtype, sum, 0) + fa_scalar_load(dtype, other, 0));
        }
    }
}

void fa_merge_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    const fa_sample_plan *plan = &sample->plan;
    for (size_t start = 0; start < plan->elements; start += plan->piece) {
        fa_merge_args args = {fa_min(plan->piece, plan->elements - start),
                              fa_array_at(&sample->values, 0, start), fa_array_at(&sample->output, 0, start)};
        kernel->launch(&(fa_launch){.merge = &args, .workspace = sample->workspace});
    }
}
