/* MaskedSum's samples, and its two evaluators. Every second update is subtracted. */
#include "kernels/masked_sum/masked_sum.h"

#include "core/checked.h"
#include "kernels/params.h"

bool fa_masked_sum_make_sample(fa_sample *sample, fa_error *err)
{
    fa_dtype word = fa_params_dtype(&sample->params, "words");
    if (!fa_array_create(&sample->values, word, sample->plan.updates, sample->plan.elements, err) ||
        !fa_array_create(&sample->output, word, 1, sample->plan.elements, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, fa_sample_draw);
    fa_array_fill(&sample->output, sample, fa_sample_draw);
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = 2 * fa_array_bytes(&sample->output);
    return true;
}

void fa_masked_sum_evaluate_reference(fa_sample *sample)
{
    fa_dtype word = sample->output.dtype;
    for (size_t i = 0; i < sample->plan.elements; i++) {
        void *sum = fa_array_at(&sample->output, 0, i);
        __int128_t total = fa_whole_load(word, sum);
        for (size_t k = 0; k < sample->values.rows; k++) {
            total += (k % 2 ? -1 : 1) * fa_whole_load(word, fa_array_at(&sample->values, k, i));
        }
        fa_whole_store(word, sum, total);
    }
}

void fa_masked_sum_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    const fa_sample_plan *plan = &sample->plan;
    for (size_t first = 0; first < plan->elements; first += plan->piece) {
        for (size_t k = 0; k < sample->values.rows; k++) {
            fa_masked_sum_args args = {.count = fa_min(plan->piece, plan->elements - first),
                                       .words = fa_array_at(&sample->values, k, first),
                                       .subtract = k % 2,
                                       .sum = fa_array_at(&sample->output, 0, first)};
            kernel->launch(&(fa_launch){.masked_sum = &args});
        }
    }
}
