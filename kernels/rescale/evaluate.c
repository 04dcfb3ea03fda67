/* Rescale's samples, and its two evaluators. They must agree to the bit. */
#include "kernels/rescale/rescale.h"

#include <math.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/params.h"

static __int128_t quarter_of(fa_dtype word)
{
    return (__int128_t)1 << (8 * fa_dtype_size(word) - 2);
}

/* Half of the words are at or beside a multiple of S, where the sign or the reflection changes. */
static void draw_awkward(fa_sample *sample, fa_dtype word, void *element)
{
    uint64_t choice = fa_sample_random(sample);
    __int128_t edge = quarter_of(word) * (choice / 2 % 4) + choice / 8 % 3 - 1;
    fa_whole_store(word, element, choice % 2 ? edge : fa_sample_random(sample));
}

bool fa_rescale_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    if (!fa_array_create(&sample->values, fa_params_dtype(&sample->params, "words"), 1, plan->elements,
                         err) ||
        !fa_array_create(&sample->output, fa_params_dtype(&sample->params, "sum"), 1, plan->elements, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, plan->awkward ? draw_awkward : fa_sample_draw);
    if (!plan->fresh) {
        fa_array_fill(&sample->output, sample, fa_sample_draw);
    }
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = (plan->fresh ? 1 : 2) * fa_array_bytes(&sample->output);
    return true;
}

static fa_rescale_args terms_of(const fa_sample *sample)
{
    const fa_sample_plan *plan = &sample->plan;
    return (fa_rescale_args){.reflects = plan->ascending,
                             .value = 0.7 / (double)quarter_of(sample->values.dtype),
                             .limit = plan->sparsity == 2 ? 0.5 : 1e30,
                             .overwrite = plan->fresh};
}

void fa_rescale_evaluate_reference(fa_sample *sample)
{
    fa_rescale_args terms = terms_of(sample);
    __int128_t quarter = quarter_of(sample->values.dtype);
    for (size_t i = 0; i < sample->plan.elements; i++) {
        __int128_t whole = fa_whole_load(sample->values.dtype, fa_array_at(&sample->values, 0, i));
        whole -= whole >= 2 * quarter ? 4 * quarter : 0;
        if (terms.reflects && (whole > quarter || whole < -quarter)) {
            whole = (whole > 0 ? 2 : -2) * quarter - whole;
        }
        double term = copysign(fmin(fabs((double)whole * terms.value), terms.limit), (double)whole);
        double before = terms.overwrite ? 0 : fa_scalar_load(sample->output.dtype, sample->output.data, i);
        fa_scalar_store(sample->output.dtype, sample->output.data, i, before + term);
    }
}

void fa_rescale_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    fa_rescale_args args = terms_of(sample);
    for (size_t first = 0; first < sample->plan.elements; first += sample->plan.piece) {
        args.count = fa_min(sample->plan.piece, sample->plan.elements - first);
        args.words = fa_array_at(&sample->values, 0, first);
        args.sum = fa_array_at(&sample->output, 0, first);
        kernel->launch(&(fa_launch){.rescale = &args});
    }
}
