/* Convert's samples, and its two evaluators. Each update overwrites the same row. The sample's `keys` hold
 * the base, and then the scales of the blocks. */
#include "kernels/convert/convert.h"

#include <math.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/params.h"

static float *scales_of(const fa_sample *sample)
{
    return fa_array_at(&sample->keys, 0, sample->plan.elements);
}

bool fa_convert_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    size_t blocks = fa_divide_up(plan->elements, plan->block);
    size_t updates = plan->awkward ? 1 : plan->updates;
    if (!fa_array_create(&sample->values, fa_params_dtype(&sample->params, "values"), updates, plan->elements,
                         err) ||
        !fa_array_create(&sample->keys, FA_F64, 1, plan->elements + blocks, err) ||
        !fa_array_create(&sample->output, fa_params_dtype(&sample->params, "row"), 1, plan->elements, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, fa_sample_draw);
    fa_array_fill(&sample->keys, sample, fa_sample_draw);
    for (size_t block = 0; block < blocks; block++) {
        scales_of(sample)[block] = (float)(fa_sample_uniform(sample) / 128);
    }
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = updates * fa_array_bytes(&sample->output);
    return true;
}

static fa_convert_args terms_of(const fa_sample *sample)
{
    const fa_sample_plan *plan = &sample->plan;
    return (fa_convert_args){.block = plan->block,
                             .scale = plan->ascending ? 1 : 0.9,
                             .share = plan->fresh ? 0 : -0.7,
                             .limit = plan->sparsity == 2 ? 0.75 : 1e30};
}

void fa_convert_evaluate_reference(fa_sample *sample)
{
    fa_convert_args terms = terms_of(sample);
    const void *values = fa_array_at(&sample->values, sample->values.rows - 1, 0);
    for (size_t i = 0; i < sample->plan.elements; i++) {
        double step = sample->params.layout == FA_BLOCKS ? scales_of(sample)[i / terms.block] : 1;
        double sent = terms.scale * (step * fa_scalar_load(sample->values.dtype, values, i));
        double value =
            terms.share == 0 ? sent : sent + terms.share * fa_scalar_load(FA_F64, sample->keys.data, i);
        fa_scalar_store(sample->output.dtype, sample->output.data, i,
                        copysign(fmin(fabs(value), terms.limit), value));
    }
}

void fa_convert_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    fa_convert_args args = terms_of(sample);
    for (size_t first = 0; first < sample->plan.elements; first += sample->plan.piece) {
        args.count = fa_min(sample->plan.piece, sample->plan.elements - first);
        args.scales = scales_of(sample) + first / args.block;
        args.base = fa_array_at(&sample->keys, 0, first);
        args.row = fa_array_at(&sample->output, 0, first);
        for (size_t update = 0; update < sample->values.rows; update++) {
            args.values = fa_array_at(&sample->values, update, first);
            kernel->launch(&(fa_launch){.convert = &args});
        }
    }
}
