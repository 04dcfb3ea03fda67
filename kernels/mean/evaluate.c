/* Mean's samples, and its two evaluators. They must agree to the bit. */
#include "kernels/mean/mean.h"

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/params.h"
#include "kernels/totals.h"

/* Whole, for the sake of integers, and even, so that there can be ties. */
enum {
    TOTAL_WEIGHT = 6
};

/* At, just below or just above the midpoint of two neighbours in the model's type, in any of its binades. */
static double draw_near_tie(fa_sample *sample)
{
    fa_dtype dtype = sample->output.dtype;
    uint64_t bits = fa_sample_random(sample);
    double low = fa_scalar_load(dtype, &bits, 0);
    bits++;
    double midpoint = low / 2 + fa_scalar_load(dtype, &bits, 0) / 2;
    double nudge = (double)(fa_sample_random(sample) % 3) - 1;
    return isnan(midpoint) ? 0 : midpoint * (1 + nudge * 0x1p-40);
}

static void draw_float_sum(fa_sample *sample, fa_dtype dtype, void *element)
{
    double mean = fa_sample_uniform(sample);
    if (sample->plan.awkward && fa_sample_random(sample) % 4 != 0) {
        bool too_large = fa_sample_random(sample) % 8 == 0;
        mean = too_large ? mean * 2 * fa_dtype_max(sample->output.dtype) : draw_near_tie(sample);
    }
    double limit = fa_dtype_max(dtype);
    fa_scalar_store(dtype, element, 0, fmax(-limit, fmin(mean * TOTAL_WEIGHT, limit)));
}

static void draw_integer_sum(fa_sample *sample, fa_dtype dtype, void *element)
{
    __int128_t sum = 0;
    for (int k = 0; k < TOTAL_WEIGHT; k++) {
        uint64_t value;
        fa_sample_draw(sample, sample->output.dtype, &value);
        sum += fa_whole_load(sample->output.dtype, &value);
    }
    if (dtype == FA_EXACT) {
        fa_whole_store(dtype, element, sum);
    } else {
        fa_scalar_store(dtype, element, 0, (double)sum);
    }
}

bool fa_mean_make_sample(fa_sample *sample, fa_error *err)
{
    size_t count = sample->plan.elements;
    if (!fa_array_create(&sample->values, fa_params_dtype(&sample->params, "sum"), 1, count, err) ||
        !fa_array_create(&sample->output, fa_params_dtype(&sample->params, "model"), 1, count, err)) {
        return false;
    }
    bool is_float = fa_dtype_is_float(sample->output.dtype);
    bool has_deltas = is_float && !sample->plan.fresh;
    fa_array_fill(&sample->values, sample, is_float ? draw_float_sum : draw_integer_sum);
    if (has_deltas) {
        fa_array_fill(&sample->output, sample, fa_sample_draw);
    }
    for (int k = 0; k < TOTAL_WEIGHT; k++) {
        fa_totals one = fa_totals_of(1, has_deltas && k % 3 == 0);
        fa_totals_merge(&sample->totals, &one);
    }
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = fa_array_bytes(&sample->output) * (has_deltas ? 2 : 1);
    return true;
}

static void average_float(const fa_sample *sample, const void *sum, void *model)
{
    const fa_totals *totals = &sample->totals;
    fa_dtype dtype = sample->output.dtype;
    double mean = fa_scalar_load(sample->values.dtype, sum, 0) / totals->weight;
    if (totals->delta_weight > 0) {
        mean += totals->delta_weight / totals->weight * fa_scalar_load(dtype, model, 0);
    }
    fa_scalar_store(dtype, model, 0, copysign(fmin(fabs(mean), fa_dtype_max(dtype)), mean));
}

static void average_integer(const fa_sample *sample, const void *sum, void *model)
{
    __int128_t total = fa_whole_load(sample->values.dtype, sum);
    __int128_t size = total < 0 ? -total : total;
    __int128_t mean = size / TOTAL_WEIGHT;
    __int128_t twice_rest = size % TOTAL_WEIGHT * 2;
    mean += twice_rest == TOTAL_WEIGHT ? mean % 2 : twice_rest > TOTAL_WEIGHT;
    fa_whole_store(sample->output.dtype, model, total < 0 ? -mean : mean);
}

void fa_mean_evaluate_reference(fa_sample *sample)
{
    for (size_t i = 0; i < sample->plan.elements; i++) {
        const void *sum = fa_array_at(&sample->values, 0, i);
        void *model = fa_array_at(&sample->output, 0, i);
        if (fa_dtype_is_float(sample->output.dtype)) {
            average_float(sample, sum, model);
        } else {
            average_integer(sample, sum, model);
        }
    }
}

void fa_mean_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    const fa_sample_plan *plan = &sample->plan;
    for (size_t start = 0; start < plan->elements; start += plan->piece) {
        fa_mean_args args = {
            .count = fa_min(plan->piece, plan->elements - start),
            .sum = fa_array_at(&sample->values, 0, start),
            .totals = &sample->totals,
            .model = fa_array_at(&sample->output, 0, start),
        };
        kernel->launch(&(fa_launch){.mean = args, .workspace = sample->workspace});
    }
}
