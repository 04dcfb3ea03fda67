/* The mean of floats, an element at a time: the reference, and the tail of the SIMD kernels.
 *
 * It is S / W + (Wd / W) x rather than (S + Wd x) / W: that product could overflow where the mean does not,
 * and this way a round of deltas that are all zero leaves x as it was. */
#pragma once

#include "kernels/element.h"

FA_INLINE void fa_mean_from(const fa_mean_args *args, size_t start, fa_dtype model, fa_dtype sum)
{
    double weight = args->totals->weight;
    double base_share = args->totals->delta_weight / weight;
    double limit = fa_dtype_max(model);
    for (size_t i = start; i < args->count; i++) {
        double mean = fa_element_load(sum, args->sum, i) / weight;
        if (base_share != 0) {
            mean += base_share * fa_element_load(model, args->model, i);
        }
        fa_element_store(model, args->model, i, fa_clamp(mean, -limit, limit));
    }
}
