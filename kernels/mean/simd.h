/* The mean of floats over the operations of kernels/simd/vector.h. Include it after an instruction set's
 * header. It takes the same steps as the reference, with nothing fused, and so gives the same bits. */
#pragma once

#include "kernels/mean/mean.h"
#include "kernels/mean/scalar.h"
#include "kernels/simd/vector.h"

enum {
    MEAN_AHEAD = 512 /* elements */
};

FA_SIMD void mean_floats(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    const fa_mean_args args = launch->mean;
    fa_vector weight = fa_vector_splat(args.totals->weight);
    double base_share = args.totals->delta_weight / args.totals->weight;
    double limit = fa_dtype_max(model);
    size_t at = 0;
    for (; at + FA_LANES <= args.count; at += FA_LANES) {
        const void *total = fa_input_at(sum, args.sum, at);
        void *output = fa_output_at(model, args.model, at);
        fa_prefetch(total, MEAN_AHEAD * fa_element_size(sum), 1);
        fa_prefetch(output, MEAN_AHEAD * fa_element_size(model), 1);
        fa_vector mean = fa_vector_divide(fa_vector_load(sum, total), weight);
        if (base_share != 0) {
            mean = fa_vector_add(
                mean, fa_vector_multiply(fa_vector_splat(base_share), fa_vector_load(model, output)));
        }
        fa_vector_store(model, output, fa_vector_clamp(mean, limit));
    }
    fa_mean_from(&args, at, model, sum);
}
