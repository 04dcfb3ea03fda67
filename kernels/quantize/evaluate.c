/* Quantize's samples, and its two evaluators. They must agree to the bit.
 *
 * A sample has one output, so that holds all that is written: the peak, remainders, model, scales and codes.
 */
#include "kernels/quantize/quantize.h"

#include "core/checked.h"
#include "core/scalar.h"
#include "kernels/params.h"

static size_t scale_bytes(size_t elements)
{
    return fa_divide_up(elements, FA_QUANTIZE_BLOCK) * sizeof(float);
}

static fa_quantize_args args_from(const fa_sample *sample, fa_dtype model, size_t start)
{
    size_t count = sample->plan.elements;
    size_t state_size = fa_dtype_size(sample->values.dtype);
    unsigned char *remainders = sample->output.data + sizeof(double);
    unsigned char *values = remainders + count * state_size;
    unsigned char *scales = values + count * fa_dtype_size(model);
    bool has_master = sample->plan.awkward && sample->plan.seed % 4 == 0;
    return (fa_quantize_args){.count = count - start,
                              .wanted = fa_array_at(&sample->values, 0, start),
                              .remainders = has_master ? NULL : remainders + start * state_size,
                              .model = values + start * fa_dtype_size(model),
                              .scales = scales + scale_bytes(start),
                              .codes = (int8_t *)scales + scale_bytes(count) + start,
                              .peak = (double *)sample->output.data};
}

static fa_dtype model_of(const fa_sample *sample)
{
    return fa_params_dtype(&sample->params, "model");
}

/* Some samples are all zeros of either sign, or all tiny. In others, a share are at the end of their range.
 */
static void draw(fa_sample *sample, fa_dtype dtype, void *element)
{
    uint64_t kind = sample->plan.awkward ? sample->plan.seed % 5 : UINT64_MAX;
    double value = fa_sample_uniform(sample);
    if (kind < 2) {
        value *= kind == 0 ? 0 : 1e-37;
    } else if (kind == 2 && fa_sample_random(sample) % 4 == 0) {
        value = fa_dtype_max(model_of(sample)) * (fabs(value) < 0.5 ? copysign(1, value) : value);
    }
    fa_scalar_store(dtype, element, 0, value);
}

bool fa_quantize_make_sample(fa_sample *sample, fa_error *err)
{
    size_t count = sample->plan.elements;
    fa_dtype model = model_of(sample);
    fa_dtype state = fa_step_state_dtype(model);
    size_t kept = count * (fa_dtype_size(state) + fa_dtype_size(model));
    size_t delta = scale_bytes(count) + count;
    if (!fa_array_create(&sample->values, state, 1, count, err) ||
        !fa_array_create(&sample->output, FA_U8, 1, sizeof(double) + kept + delta, err)) {
        return false;
    }
    fa_quantize_args args = args_from(sample, model, 0);
    fa_array_fill(&sample->values, sample, draw);
    fa_array_fill(&(fa_array){model, 1, count, args.model}, sample, draw);
    if (args.remainders) {
        fa_array_fill(&(fa_array){state, 1, count, args.remainders}, sample, draw);
    }
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = 2 * kept + delta;
    return true;
}

static double within(double value, double limit)
{
    return copysign(fmin(fabs(value), limit), value);
}

static double target_of(const fa_quantize_args *args, fa_dtype model, size_t i)
{
    fa_dtype state = fa_step_state_dtype(model);
    double wanted = fa_scalar_load(state, args->wanted, i);
    return within(args->remainders ? wanted + fa_scalar_load(state, args->remainders, i) : wanted,
                  fa_dtype_max(model));
}

static float scale_of(const fa_quantize_args *args, fa_dtype model)
{
    double widest = 0;
    for (size_t i = 0; i < args->count; i++) {
        widest = fmax(widest, fabs(target_of(args, model, i) - fa_scalar_load(model, args->model, i)));
    }
    int exponent;
    double exact = fmax(fmin(widest / FA_QUANTIZE_MAX_CODE, FA_QUANTIZE_MAX_SCALE), FA_QUANTIZE_MIN_SCALE);
    double digits = ceil(ldexp(frexp(exact, &exponent), FA_QUANTIZE_SCALE_BITS));
    return widest > 0 ? (float)ldexp(digits, exponent - FA_QUANTIZE_SCALE_BITS) : FA_QUANTIZE_NO_CHANGE;
}

/* The new values are worked out as a client does it. */
static void quantize_block(const fa_quantize_args *args, fa_dtype model)
{
    fa_dtype state = fa_step_state_dtype(model);
    float scale = scale_of(args, model);
    fa_scalar_store(FA_F32, args->scales, 0, scale);
    for (size_t i = 0; i < args->count; i++) {
        double target = target_of(args, model, i);
        double value = fa_scalar_load(model, args->model, i);
        int code = scale > 0 ? (int)rint(within((target - value) * (1.0 / scale), FA_QUANTIZE_MAX_CODE)) : 0;
        if (fabs(value + (double)scale * code) > fa_dtype_max(model)) {
            code += code > 0 ? -1 : 1;
        }
        args->codes[i] = (int8_t)code;
        float change = scale * (float)code;
        fa_scalar_store(model, args->model, i, model == FA_F64 ? value + change : (float)value + change);
        value = fa_scalar_load(model, args->model, i);
        if (args->remainders) {
            fa_scalar_store(state, args->remainders, i, within(target - value, fa_dtype_max(state)));
        }
        *args->peak = fmax(*args->peak, fabs(value));
    }
}

void fa_quantize_evaluate_reference(fa_sample *sample)
{
    fa_dtype model = model_of(sample);
    *args_from(sample, model, 0).peak = 0;
    for (size_t start = 0; start < sample->plan.elements; start += FA_QUANTIZE_BLOCK) {
        fa_quantize_args args = args_from(sample, model, start);
        args.count = fa_min(args.count, FA_QUANTIZE_BLOCK);
        quantize_block(&args, model);
    }
}

void fa_quantize_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    fa_dtype model = model_of(sample);
    size_t piece = fa_round_up(sample->plan.piece, FA_QUANTIZE_BLOCK);
    double peak = 0;
    for (size_t start = 0; start < sample->plan.elements; start += piece) {
        fa_quantize_args args = args_from(sample, model, start);
        args.count = fa_min(args.count, piece);
        kernel->launch(&(fa_launch){.quantize = &args, .workspace = sample->workspace});
        peak = fmax(peak, *args.peak);
    }
    *args_from(sample, model, 0).peak = peak;
}
