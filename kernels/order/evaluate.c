/* Order's samples, and its two evaluators. */
#include "kernels/order/order.h"

#include <stdlib.h>

#include "core/scalar.h"
#include "kernels/params.h"

enum {
    MOST_ROWS = 150,
    MOST_VALUES = 6000, /* in an awkward sample, whose rows are as many as its columns leave room for */
};

/* Many that are equal, zeros of both signs, and some that would swamp a sum. */
static void draw_awkward(fa_sample *sample, fa_dtype dtype, void *element)
{
    static const double values[] = {0.0, -0.0, 0.25, -0.25, 0.5, 1e30, -1e30};
    uint64_t pick = fa_sample_random(sample) % (3 * FA_COUNT(values));
    if (fa_dtype_is_float(dtype) && pick < FA_COUNT(values)) {
        fa_scalar_store(dtype, element, 0, values[pick]);
    } else {
        fa_sample_draw(sample, dtype, element);
    }
}

bool fa_order_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    size_t rows = plan->updates;
    if (plan->awkward) {
        rows = 1 + fa_sample_random(sample) % fa_min(MOST_ROWS, 3 + MOST_VALUES / (plan->elements + 1));
    }
    if (!fa_array_create(&sample->values, fa_params_dtype(&sample->params, "values"), rows, plan->elements,
                         err) ||
        !fa_array_create(&sample->output, fa_params_dtype(&sample->params, "sum"), 1, plan->elements, err)) {
        return false;
    }
    fa_array_fill(&sample->values, sample, plan->awkward ? draw_awkward : fa_sample_draw);
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = fa_array_bytes(&sample->output);
    return true;
}

/* The median, unless the sample is awkward. */
static fa_order_args arguments_of(const fa_sample *sample)
{
    const fa_array *values = &sample->values;
    size_t most = (values->rows - 1) / 2;
    bool awkward = sample->plan.awkward;
    return (fa_order_args){.rows = values->rows,
                           .stride = values->count,
                           .dropped = awkward ? sample->random / 256 % (most + 1) : most,
                           .nearest = awkward && !sample->plan.fresh && fa_dtype_is_float(values->dtype),
                           .room = sample->workspace};
}

static int compare_floats(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static int compare_wholes(const void *left, const void *right)
{
    __int128_t a = *(const __int128_t *)left;
    __int128_t b = *(const __int128_t *)right;
    return (a > b) - (a < b);
}

/* Drops values one at a time: from each end in turn, or whichever end is further from the median. */
static double sum_floats(const fa_array *values, size_t column, const fa_order_args *args)
{
    double sorted[MOST_ROWS];
    for (size_t row = 0; row < args->rows; row++) {
        sorted[row] = fa_scalar_load(values->dtype, fa_array_at(values, row, column), 0);
    }
    qsort(sorted, args->rows, sizeof *sorted, compare_floats);
    double median = (sorted[(args->rows - 1) / 2] + sorted[args->rows / 2]) / 2;
    size_t low = 0;
    size_t high = args->rows - 1;
    for (size_t i = 0; i < 2 * args->dropped; i++) {
        bool from_below = args->nearest ? median - sorted[low] > sorted[high] - median : i % 2 == 0;
        low += from_below;
        high -= !from_below;
    }
    double total = 0;
    for (size_t row = low; row <= high; row++) {
        total += sorted[row];
    }
    return total;
}

static __int128_t sum_wholes(const fa_array *values, size_t column, const fa_order_args *args)
{
    __int128_t sorted[MOST_ROWS];
    for (size_t row = 0; row < args->rows; row++) {
        sorted[row] = fa_whole_load(values->dtype, fa_array_at(values, row, column));
    }
    qsort(sorted, args->rows, sizeof *sorted, compare_wholes);
    __int128_t total = 0;
    for (size_t row = args->dropped; row + args->dropped < args->rows; row++) {
        total += sorted[row];
    }
    return total;
}

void fa_order_evaluate_reference(fa_sample *sample)
{
    fa_order_args args = arguments_of(sample);
    for (size_t column = 0; column < sample->plan.elements; column++) {
        void *sum = fa_array_at(&sample->output, 0, column);
        if (sample->output.dtype == FA_EXACT) {
            fa_whole_store(FA_EXACT, sum, sum_wholes(&sample->values, column, &args));
        } else {
            fa_scalar_store(FA_F64, sum, 0, sum_floats(&sample->values, column, &args));
        }
    }
}

void fa_order_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    fa_order_args args = arguments_of(sample);
    for (size_t first = 0; first < sample->plan.elements; first += sample->plan.piece) {
        args.columns = fa_min(sample->plan.piece, sample->plan.elements - first);
        args.values = fa_array_at(&sample->values, 0, first);
        args.sum = fa_array_at(&sample->output, 0, first);
        kernel->launch(&(fa_launch){.order = &args});
    }
}
