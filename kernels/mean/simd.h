/* The mean of floats over the operations of kernels/simd/vector.h. Include it after an instruction set's
 * header. It takes the same steps as the reference, with nothing fused, and so gives the same bits. */
#pragma once

#include "kernels/mean/mean.h"
#include "kernels/mean/scalar.h"
#include "kernels/simd/vector.h"

enum {
    MEAN_STRIPES = 4, /* one core reads memory faster in several streams than in one */
    MEAN_TILE = 16,   /* elements */
    MEAN_AHEAD = 256, /* elements */
};

FA_SIMD void mean_tile(const fa_mean_args *args, size_t at, double weight, double base_share, double limit,
                       fa_dtype model, fa_dtype sum)
{
    const void *totals = fa_input_at(sum, args->sum, at);
    void *outputs = fa_output_at(model, args->model, at);
    fa_prefetch(totals, MEAN_AHEAD * fa_element_size(sum), MEAN_TILE * fa_element_size(sum));
    fa_prefetch(outputs, MEAN_AHEAD * fa_element_size(model), MEAN_TILE * fa_element_size(model));
#pragma GCC unroll 8
    for (size_t i = 0; i < MEAN_TILE; i += FA_LANES) {
        void *output = fa_output_at(model, outputs, i);
        fa_vector mean =
            fa_vector_divide(fa_vector_load(sum, fa_input_at(sum, totals, i)), fa_vector_splat(weight));
        if (base_share != 0) {
            mean = fa_vector_add(
                mean, fa_vector_multiply(fa_vector_splat(base_share), fa_vector_load(model, output)));
        }
        fa_vector_store(model, output, fa_vector_clamp(mean, limit));
    }
}

FA_SIMD void mean_floats(const fa_launch *launch, fa_dtype model, fa_dtype sum)
{
    const fa_mean_args args = launch->mean;
    double weight = args.totals->weight;
    double base_share = args.totals->delta_weight / weight;
    double limit = fa_dtype_max(model);
    size_t stripe = args.count / MEAN_STRIPES / MEAN_TILE * MEAN_TILE;
    for (size_t first = 0; first < stripe; first += MEAN_TILE) {
        for (size_t at = first; at < MEAN_STRIPES * stripe; at += stripe) {
            mean_tile(&args, at, weight, base_share, limit, model, sum);
        }
    }
    fa_mean_from(&args, MEAN_STRIPES * stripe, model, sum);
}

FA_REGISTER_SIMD_2(fa_mean, FA_OP_MEAN, FA_MEAN_PARAMS, FA_FLOATS_AND_SUMS, mean_floats);
