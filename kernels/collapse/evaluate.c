/* Collapse's samples, and its two evaluators. They must agree to the bit. */
#include "kernels/collapse/collapse.h"

#include "core/checked.h"
#include "kernels/binned/definition.h"

/* As if from a round of up to 2^23 terms, whose counts can be too wide for f64. */
static void draw_long_sum(fa_sample *sample, fa_dtype dtype, void *element)
{
    fa_binned *sum = element;
    fa_binned_draw(sample, dtype, sum);
    uint64_t times = sample->plan.awkward ? 1 + (fa_sample_random(sample) >> 42) : 1;
    sum->high *= times;
    sum->middle *= times;
}

bool fa_collapse_make_sample(fa_sample *sample, fa_error *err)
{
    size_t count = sample->plan.elements;
    if (!fa_array_create(&sample->values, FA_BINNED, 1, count, err) ||
        !fa_array_create(&sample->output, FA_F64, 1, count, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, draw_long_sum);
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = fa_array_bytes(&sample->output);
    return true;
}

void fa_collapse_evaluate_reference(fa_sample *sample)
{
    for (size_t i = 0; i < sample->plan.elements; i++) {
        *(double *)fa_array_at(&sample->output, 0, i) =
            fa_binned_define_value(fa_array_at(&sample->values, 0, i));
    }
}

void fa_collapse_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    const fa_sample_plan *plan = &sample->plan;
    for (size_t start = 0; start < plan->elements; start += plan->piece) {
        fa_collapse_args args = {fa_min(plan->piece, plan->elements - start),
                                 fa_array_at(&sample->values, 0, start),
                                 fa_array_at(&sample->output, 0, start)};
        kernel->launch(&(fa_launch){.collapse = &args, .workspace = sample->workspace});
    }
}
