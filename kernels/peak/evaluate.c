/* Peak's samples, and its two evaluators. The output is the peak of each piece of each update. */
#include "kernels/peak/peak.h"

#include <string.h>

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/params.h"

/* Awkward values start one byte into their array, which has a spare row for that. */
static unsigned char *values_at(const fa_sample *sample, size_t update, size_t index)
{
    return (unsigned char *)fa_array_at(&sample->values, update, index) + sample->plan.awkward;
}

static size_t pieces(const fa_sample *sample)
{
    return fa_divide_up(sample->plan.elements, sample->plan.piece);
}

/* Makes one value stand out: as often as not the last, which a kernel is the most likely to miss. */
static void plant_peak(fa_sample *sample, size_t update)
{
    static const double peaks[] = {3, -3, 60000, -60000, INFINITY, -INFINITY, NAN, -NAN, 0};
    size_t count = sample->plan.elements;
    size_t place = fa_sample_random(sample) % 2 ? count - 1 : fa_sample_random(sample) % count;
    unsigned char *element = values_at(sample, update, place);
    if (sample->values.dtype == FA_BOOL) {
        *element = (unsigned char)fa_sample_random(sample);
    } else {
        fa_scalar_store(sample->values.dtype, element, 0, peaks[fa_sample_random(sample) % FA_COUNT(peaks)]);
    }
}

bool fa_peak_make_sample(fa_sample *sample, fa_error *err)
{
    const fa_sample_plan *plan = &sample->plan;
    fa_dtype dtype = fa_params_dtype(&sample->params, "values");
    if (!fa_array_create(&sample->values, dtype, plan->updates + plan->awkward, plan->elements, err) ||
        !fa_array_create(&sample->output, FA_F64, 1, plan->updates * pieces(sample), err)) {
        return false;
    }
    sample->input_bytes = plan->updates * plan->elements * fa_dtype_size(dtype);
    fa_array_fill(&sample->values, sample, fa_sample_draw);
    if (plan->awkward && plan->elements > 0) {
        memmove(values_at(sample, 0, 0), sample->values.data, sample->input_bytes);
        for (size_t update = 0; update < plan->updates; update++) {
            plant_peak(sample, update);
        }
    }
    return true;
}

static fa_peak_args piece_at(const fa_sample *sample, size_t update, size_t piece)
{
    size_t start = piece * sample->plan.piece;
    return (fa_peak_args){
        .count = fa_min(sample->plan.piece, sample->plan.elements - start),
        .values = values_at(sample, update, start),
        .peak = fa_array_at(&sample->output, 0, update * pieces(sample) + piece),
    };
}

static void find_peak(fa_dtype dtype, fa_peak_args args)
{
    *args.peak = 0;
    for (size_t i = 0; i < args.count; i++) {
        double value = fa_scalar_load(dtype, args.values, i);
        *args.peak = isfinite(value) ? fmax(*args.peak, fabs(value)) : INFINITY;
    }
}

void fa_peak_evaluate_reference(fa_sample *sample)
{
    for (size_t update = 0; update < sample->plan.updates; update++) {
        for (size_t piece = 0; piece < pieces(sample); piece++) {
            find_peak(sample->values.dtype, piece_at(sample, update, piece));
        }
    }
}

void fa_peak_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    for (size_t update = 0; update < sample->plan.updates; update++) {
        for (size_t piece = 0; piece < pieces(sample); piece++) {
            kernel->launch(
                &(fa_launch){.peak = piece_at(sample, update, piece), .workspace = sample->workspace});
        }
    }
}
