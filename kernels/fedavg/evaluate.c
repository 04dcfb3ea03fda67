/* FedAvg's samples, and its two evaluators. */
#include "kernels/fedavg/fedavg.h"

#include <float.h>
#include <string.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/binned/definition.h"
#include "kernels/fedavg/sweep.h"
#include "kernels/params.h"

enum {
    MAX_SAMPLE_WEIGHT = 1000
};

static bool is_indexed(const fa_sample *sample)
{
    return sample->params.layout == FA_SPARSE || sample->params.layout == FA_ROWS;
}

static bool is_binned(const fa_sample *sample)
{
    return fa_params_dtype(&sample->params, "sum") == FA_BINNED;
}

static bool has_whole_sums(const fa_sample *sample)
{
    return sample->params.layout == FA_DENSE && !fa_dtype_is_float(sample->values.dtype) &&
           !is_binned(sample);
}

static bool overwrites(const fa_sample *sample)
{
    return sample->plan.fresh && !is_indexed(sample);
}

static size_t row_width(const fa_sample *sample)
{
    return sample->params.layout == FA_ROWS ? sample->plan.width : 1;
}

/* One index from each run of `sparsity` places. Any shuffling is done as they are drawn. */
static void draw_indices(fa_sample *sample, size_t update)
{
    const fa_array *keys = &sample->keys;
    size_t sparsity = sample->plan.sparsity;
    for (size_t i = 0; i < keys->count; i++) {
        size_t position = sample->plan.ascending ? i : fa_sample_random(sample) % (i + 1);
        void *place = fa_array_at(keys, update, position);
        memmove(fa_array_at(keys, update, i), place, fa_dtype_size(keys->dtype));
        fa_whole_store(keys->dtype, place, i * sparsity + fa_sample_random(sample) % sparsity);
    }
}

static bool make_keys(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    if (sample->params.layout == FA_BLOCKS) {
        if (!fa_array_create(&sample->keys, FA_F32, plan->updates, fa_divide_up(plan->elements, plan->block),
                             err)) {
            return false;
        }
        fa_array_fill(&sample->keys, sample, is_binned(sample) ? fa_binned_draw : fa_sample_draw);
    } else if (is_indexed(sample)) {
        size_t entries = plan->elements / row_width(sample) / plan->sparsity;
        if (!fa_array_create(&sample->keys, fa_params_dtype(&sample->params, "indices"), plan->updates,
                             entries, err)) {
            return false;
        }
        for (size_t update = 0; update < plan->updates; update++) {
            draw_indices(sample, update);
        }
    }
    return true;
}

static void draw_whole_sum(fa_sample *sample, fa_dtype dtype, void *element)
{
    if (dtype == FA_EXACT) {
        fa_sample_draw(sample, dtype, element);
    } else {
        fa_scalar_store(dtype, element, 0, (int32_t)fa_sample_random(sample));
    }
}

/* Integers get whole weights, so that their sums are exact and must agree to the bit. Binned sums must with
 * any weights, and those that are powers of two leave ties as they were drawn. */
static void draw_weights(fa_sample *sample)
{
    double largest_value = sample->params.layout == FA_BLOCKS ? 128 : 1;
    double largest_sum = 1;
    for (size_t k = 0; k < sample->plan.updates; k++) {
        double weight = 1 + fabs(fa_sample_uniform(sample)) * MAX_SAMPLE_WEIGHT;
        sample->weights[k] = has_whole_sums(sample) || sample->plan.whole_weights ? floor(weight)
                             : is_binned(sample) && k % 3 == 1                    ? 4
                                                                                  : weight;
        largest_sum += weight * largest_value;
    }
    double epsilon = sample->output.dtype == FA_F32 ? FLT_EPSILON : DBL_EPSILON;
    bool same_bits = has_whole_sums(sample) || is_binned(sample);
    sample->tolerance = same_bits ? 0 : (double)(sample->plan.updates + 2) * epsilon * largest_sum;
}

static uint64_t sum_traffic(const fa_sample *sample)
{
    const fa_sample_plan *plan = &sample->plan;
    uint64_t passes = is_indexed(sample) ? plan->updates : fa_divide_up(plan->updates, plan->batch);
    return (2 * passes - overwrites(sample)) * sample->values.count * fa_dtype_size(sample->output.dtype);
}

bool fa_fedavg_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    if (!make_keys(sample, err)) {
        return false;
    }
    size_t count = is_indexed(sample) ? sample->keys.count * row_width(sample) : plan->elements;
    if (!fa_array_create(&sample->values, fa_params_dtype(&sample->params, "values"), plan->updates, count,
                         err) ||
        !fa_array_create(&sample->output, fa_params_dtype(&sample->params, "sum"), 1, plan->elements, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, is_binned(sample) ? fa_binned_draw : fa_sample_draw);
    if (overwrites(sample)) {
        memset(sample->output.data, 0xff, fa_array_bytes(&sample->output)); /* NaN, should a kernel read it */
    } else if (is_binned(sample)) {
        fa_array_fill(&sample->output, sample, fa_binned_draw);
    } else {
        fa_array_fill(&sample->output, sample, has_whole_sums(sample) ? draw_whole_sum : fa_sample_draw);
    }
    draw_weights(sample);
    sample->input_bytes = fa_array_bytes(&sample->values) + fa_array_bytes(&sample->keys);
    sample->output_bytes = sum_traffic(sample);
    return true;
}

static void add_value(fa_sample *sample, size_t update, size_t i)
{
    size_t place = i;
    double scale = 1;
    if (is_indexed(sample)) {
        size_t width = row_width(sample);
        const void *index = fa_array_at(&sample->keys, update, i / width);
        place = (size_t)fa_whole_load(sample->keys.dtype, index) * width + i % width;
    } else if (sample->params.layout == FA_BLOCKS) {
        scale = fa_scalar_load(FA_F32, fa_array_at(&sample->keys, update, i / sample->plan.block), 0);
    }
    fa_dtype dtype = sample->output.dtype;
    const void *values = fa_array_at(&sample->values, update, 0);
    void *sum = fa_array_at(&sample->output, 0, place);
    if (dtype == FA_EXACT) {
        const void *value = fa_array_at(&sample->values, update, i);
        __int128_t term = (int64_t)sample->weights[update] * fa_whole_load(sample->values.dtype, value);
        fa_whole_store(dtype, sum, fa_whole_load(dtype, sum) + term);
    } else if (dtype == FA_BINNED) {
        fa_binned_define_add(sum, sample->weights[update] * scale *
                                      fa_scalar_load(sample->values.dtype, values, i));
    } else {
        double term = sample->weights[update] * (scale * fa_scalar_load(sample->values.dtype, values, i));
        fa_scalar_store(dtype, sum, 0, fa_scalar_load(dtype, sum, 0) + term);
    }
}

void fa_fedavg_evaluate_reference(fa_sample *sample)
{
    if (overwrites(sample)) {
        memset(sample->output.data, 0, fa_array_bytes(&sample->output));
    }
    for (size_t update = 0; update < sample->plan.updates; update++) {
        for (size_t i = 0; i < sample->values.count; i++) {
            add_value(sample, update, i);
        }
    }
}

static void launch_indexed(fa_sample *sample, const fa_kernel *kernel, size_t update)
{
    size_t width = row_width(sample);
    size_t step = fa_divide_up(sample->plan.piece, width);
    for (size_t start = 0; start < sample->keys.count; start += step) {
        fa_fold_args args = {
            .count = fa_min(step, sample->keys.count - start),
            .batch = 1,
            .values = {fa_array_at(&sample->values, update, start * width)},
            .keys = {fa_array_at(&sample->keys, update, start)},
            .weights = {sample->weights[update]},
            .width = width,
            .stride = width,
            .sum = sample->output.data,
        };
        kernel->launch(&(fa_launch){.fold = args, .workspace = sample->workspace});
    }
}

static void launch_batch(fa_sample *sample, const fa_kernel *kernel, size_t first)
{
    const fa_sample_plan *plan = &sample->plan;
    for (size_t start = 0; start < plan->elements; start += plan->piece) {
        fa_fold_args args = {
            .count = fa_min(plan->piece, plan->elements - start),
            .batch = fa_min(plan->batch, plan->updates - first),
            .block = plan->block,
            .overwrite = overwrites(sample) && first == 0,
            .sum = fa_array_at(&sample->output, 0, start),
        };
        for (size_t k = 0; k < args.batch; k++) {
            args.values[k] = fa_array_at(&sample->values, first + k, start);
            args.keys[k] =
                sample->keys.data ? fa_array_at(&sample->keys, first + k, start / plan->block) : NULL;
            args.weights[k] = sample->weights[first + k];
        }
        kernel->launch(&(fa_launch){.fold = args, .workspace = sample->workspace});
    }
}

static void sweep_batch(fa_sample *sample, const fa_kernel *kernel, size_t first)
{
    fa_sparse_sweep sweep = {.count = fa_min(sample->plan.sweep, sample->plan.updates - first),
                             .sum = (char *)sample->output.data,
                             .sum_dtype = sample->output.dtype,
                             .workspace = sample->workspace};
    for (size_t k = 0; k < sweep.count; k++) {
        sweep.batch[k] = (fa_entries){.kernel = kernel,
                                      .index_dtype = sample->keys.dtype,
                                      .value_dtype = sample->values.dtype,
                                      .indices = fa_array_at(&sample->keys, first + k, 0),
                                      .values = fa_array_at(&sample->values, first + k, 0),
                                      .count = sample->keys.count,
                                      .weight = sample->weights[first + k]};
    }
    while (fa_sparse_sweep_advance(&sweep)) {
    }
}

void fa_fedavg_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    bool sweeps = sample->params.layout == FA_SPARSE && sample->plan.ascending;
    size_t step = sweeps ? sample->plan.sweep : is_indexed(sample) ? 1 : sample->plan.batch;
    for (size_t update = 0; update < sample->plan.updates; update += step) {
        if (sweeps) {
            sweep_batch(sample, kernel, update);
        } else if (is_indexed(sample)) {
            launch_indexed(sample, kernel, update);
        } else {
            launch_batch(sample, kernel, update);
        }
    }
}
