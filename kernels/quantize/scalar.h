/* Quantize, an element at a time: the reference, and the blocks that the SIMD kernels leave. */
#pragma once

#include <float.h>

#include "kernels/element.h"
#include "kernels/quantize/quantize.h"

/* Adding this and taking it away again rounds to a whole number, which is never -0. */
#define FA_QUANTIZE_SHIFT 0x1.8p52

/* Rounds up, so that the block's widest distance still has a code. */
FA_INLINE double fa_quantize_scale(double widest)
{
    const uint64_t dropped = (UINT64_C(1) << (DBL_MANT_DIG - FA_QUANTIZE_SCALE_BITS)) - 1;
    fa_element scale = {
        .f64 = fa_clamp(widest / FA_QUANTIZE_MAX_CODE, FA_QUANTIZE_MIN_SCALE, FA_QUANTIZE_MAX_SCALE)};
    scale.u64 = (scale.u64 + dropped) & ~dropped;
    return widest > 0 ? scale.f64 : FA_QUANTIZE_NO_CHANGE;
}

FA_INLINE double fa_quantize_inverse(double scale)
{
    return scale > 0 ? 1 / scale : 0;
}

/* Does the block that begins at element `first`. Returns the largest magnitude among its new values. */
FA_INLINE double fa_quantize_block(const fa_quantize_args *args, size_t first, fa_dtype model)
{
    const fa_dtype state = fa_step_state_dtype(model);
    const double limit = fa_dtype_max(model);
    const double state_limit = fa_dtype_max(state);
    size_t count = fa_min(args->count - first, FA_QUANTIZE_BLOCK);
    double targets[FA_QUANTIZE_BLOCK];
    double widest = 0;
    for (size_t k = 0, i = first; k < count; k++, i++) {
        double target = fa_element_load(state, args->wanted, i);
        if (args->remainders) {
            target += fa_element_load(state, args->remainders, i);
        }
        targets[k] = fa_clamp(target, -limit, limit);
        double distance = fabs(targets[k] - fa_element_load(model, args->model, i));
        widest = distance > widest ? distance : widest;
    }
    double scale = fa_quantize_scale(widest);
    double inverse = fa_quantize_inverse(scale);
    fa_element_store(FA_F32, args->scales, first / FA_QUANTIZE_BLOCK, scale);
    double peak = 0;
    for (size_t k = 0, i = first; k < count; k++, i++) {
        double value = fa_element_load(model, args->model, i);
        double code = fa_clamp((targets[k] - value) * inverse, -FA_QUANTIZE_MAX_CODE, FA_QUANTIZE_MAX_CODE);
        code = (code + FA_QUANTIZE_SHIFT) - FA_QUANTIZE_SHIFT;
        if (fabs(value + scale * code) > limit) {
            code -= copysign(1, code);
        }
        value += scale * code;
        fa_element_store(model, args->model, i, model == FA_F64 ? value : (float)value);
        value = fa_element_load(model, args->model, i);
        args->codes[i] = (int8_t)code;
        if (args->remainders) {
            fa_element_store(state, args->remainders, i,
                             fa_clamp(targets[k] - value, -state_limit, state_limit));
        }
        peak = fabs(value) > peak ? fabs(value) : peak;
    }
    return peak;
}
