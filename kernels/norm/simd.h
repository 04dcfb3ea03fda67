/* Norm over the operations of kernels/simd/vector.h. Include it after an instruction set's header. */
#pragma once

#include "kernels/norm/scalar.h"
#include "kernels/simd/vector.h"

enum {
    NORM_REGISTERS = FA_NORM_LANES / FA_LANES,
    NORM_AHEAD = 4096, /* bytes */
};

_Static_assert(FA_MIN_BLOCK % FA_NORM_LANES == 0, "a tile has one scale");

FA_SIMD void add_tile(const fa_norm_args *args, size_t at, double factor, fa_vector *sums, fa_dtype wire,
                      fa_dtype base)
{
    fa_prefetch(fa_input_at(wire, args->values, at), NORM_AHEAD, fa_elements_size(wire, FA_NORM_LANES));
#pragma GCC unroll 4
    for (size_t r = 0; r < NORM_REGISTERS; r++) {
        size_t i = at + r * FA_LANES;
        fa_vector delta = fa_vector_load(wire, fa_input_at(wire, args->values, i));
        if (base != FA_NO_BASE) {
            delta = fa_vector_multiply_add(fa_vector_load(base, fa_input_at(base, args->base, i)),
                                           fa_vector_splat(-1), delta);
        }
        delta = fa_vector_multiply(delta, fa_vector_splat(factor));
        sums[r] = fa_vector_add(sums[r], fa_vector_multiply(delta, delta));
    }
}

FA_SIMD void norm_of_weights(const fa_launch *launch, fa_dtype wire, fa_dtype base)
{
    const fa_norm_args *args = launch->norm;
    fa_vector sums[NORM_REGISTERS] = {0};
    size_t tiled = args->count - args->count % FA_NORM_LANES;
    size_t at = 0;
    for (size_t block = 0; at < tiled; block++) {
        /* A step times its scale times a power of two is exact in either order. */
        double factor = fa_is_step(wire) ? args->scales[block] * args->unit : args->unit;
        for (size_t end = fa_is_step(wire) ? fa_min(at + args->block, tiled) : tiled; at < end;
             at += FA_NORM_LANES) {
            add_tile(args, at, factor, sums, wire, base);
        }
    }
    double lanes[FA_NORM_LANES];
#pragma GCC unroll 4
    for (size_t r = 0; r < NORM_REGISTERS; r++) {
        fa_vector_store(FA_F64, lanes + r * FA_LANES, sums[r]);
    }
    fa_norm_finish(args, tiled, lanes, wire, base);
}

FA_SIMD void norm_of_delta(const fa_launch *launch, fa_dtype wire)
{
    norm_of_weights(launch, wire, FA_NO_BASE);
}

FA_REGISTER_SIMD_1(fa_delta_norm, FA_OP_NORM, FA_DELTA_NORM, FA_FLOATS, norm_of_delta);
FA_REGISTER_SIMD_2(fa_weights_norm, FA_OP_NORM, FA_WEIGHTS_NORM, FA_NORM_PAIRS, norm_of_weights);
FA_REGISTER_SIMD_1(fa_blocks_norm, FA_OP_NORM, FA_BLOCKS_NORM, FA_STEPS, norm_of_delta);
