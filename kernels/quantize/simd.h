/* Quantize over the operations of kernels/simd/vector.h. Include it after an instruction set's header. A
 * block is read twice, the second time from the first-level cache. */
#pragma once

#include "kernels/quantize/scalar.h"
#include "kernels/simd/vector.h"

typedef struct {
    double targets[FA_QUANTIZE_BLOCK], values[FA_QUANTIZE_BLOCK];
    double widest;
} quantize_block;

FA_SIMD fa_vector quantize_distance(fa_vector to, fa_vector from)
{
    return fa_vector_multiply_add(from, fa_vector_splat(-1), to);
}

FA_SIMD double quantize_largest(fa_vector magnitudes)
{
    double lanes[FA_LANES];
    fa_vector_store(FA_F64, lanes, magnitudes);
    double largest = lanes[0];
    for (size_t lane = 1; lane < FA_LANES; lane++) {
        largest = lanes[lane] > largest ? lanes[lane] : largest;
    }
    return largest;
}

/* Returns whether the block is so far from the end of its type's range that nothing has to be held to it. */
FA_SIMD bool quantize_measure(const fa_quantize_args *args, size_t first, quantize_block *block,
                              fa_dtype model)
{
    const fa_dtype state = fa_step_state_dtype(model);
    fa_vector widest = fa_vector_splat(0);
    fa_vector highest = fa_vector_splat(0);
    for (size_t k = 0, i = first; k < FA_QUANTIZE_BLOCK; k += FA_LANES, i += FA_LANES) {
        fa_vector target = fa_vector_load(state, fa_input_at(state, args->wanted, i));
        if (args->remainders) {
            target = fa_vector_add(target, fa_vector_load(state, fa_input_at(state, args->remainders, i)));
        }
        fa_vector value = fa_vector_load(model, fa_input_at(model, args->model, i));
        fa_vector_store(FA_F64, block->targets + k, target);
        fa_vector_store(FA_F64, block->values + k, value);
        widest = fa_vector_peak(widest, quantize_distance(target, value));
        highest = fa_vector_peak(highest, target);
    }
    block->widest = quantize_largest(widest);
    return quantize_largest(highest) + block->widest < (model == FA_F16 ? 0x1p15 : FA_QUANTIZE_MAX_SCALE);
}

FA_SIMD fa_vector quantize_round(fa_dtype dtype, void *address, fa_vector value)
{
    fa_vector_store(dtype, address, value);
    return fa_vector_load(dtype, address);
}

FA_SIMD fa_vector quantize_move(const fa_quantize_args *args, size_t first, const quantize_block *block,
                                fa_vector peak, fa_dtype model)
{
    const fa_dtype state = fa_step_state_dtype(model);
    double scale = fa_quantize_scale(block->widest);
    fa_vector inverse = fa_vector_splat(fa_quantize_inverse(scale));
    fa_element_store(FA_F32, args->scales, first / FA_QUANTIZE_BLOCK, scale);
    for (size_t k = 0, i = first; k < FA_QUANTIZE_BLOCK; k += FA_LANES, i += FA_LANES) {
        fa_vector target = fa_vector_load(FA_F64, block->targets + k);
        fa_vector value = fa_vector_load(FA_F64, block->values + k);
        fa_vector code = fa_vector_multiply(quantize_distance(target, value), inverse);
        code = fa_vector_add(fa_vector_add(code, fa_vector_splat(FA_QUANTIZE_SHIFT)),
                             fa_vector_splat(-FA_QUANTIZE_SHIFT));
        fa_vector_store(FA_I8, args->codes + i, code);
        value = fa_vector_multiply_add(fa_vector_splat(scale), code, value); /* the product is exact */
        if (model != state) {
            float single[FA_LANES];
            value = quantize_round(FA_F32, single, value);
        }
        value = quantize_round(model, fa_output_at(model, args->model, i), value);
        if (args->remainders) {
            fa_vector_store(state, fa_output_at(state, args->remainders, i),
                            quantize_distance(target, value));
        }
        peak = fa_vector_peak(peak, value);
    }
    return peak;
}

FA_SIMD void quantize(const fa_launch *launch, fa_dtype model)
{
    const fa_quantize_args args = *launch->quantize; /* a copy, which no store can alias */
    fa_vector peak = fa_vector_splat(0);
    for (size_t first = 0; first < args.count; first += FA_QUANTIZE_BLOCK) {
        quantize_block block;
        bool is_ordinary =
            first + FA_QUANTIZE_BLOCK <= args.count && quantize_measure(&args, first, &block, model);
        peak = is_ordinary ? quantize_move(&args, first, &block, peak, model)
                           : fa_vector_peak(peak, fa_vector_splat(fa_quantize_block(&args, first, model)));
    }
    *args.peak = quantize_largest(peak);
}

FA_REGISTER_SIMD_1(fa_quantize, FA_OP_QUANTIZE, FA_QUANTIZE_PARAMS, FA_FLOATS, quantize);
