/* Convert over the operations of kernels/simd/vector.h. Include it after an instruction set's header. */
#pragma once

#include "kernels/convert/scalar.h"
#include "kernels/simd/vector.h"

/* Here i8 and i4 mean blocks. A block is a power of two, and longer than a vector. */
FA_SIMD void convert_vectors(const fa_launch *launch, fa_dtype wire, fa_dtype row)
{
    const fa_convert_args args = *launch->convert; /* a copy, which no store can alias */
    int block_bits = fa_is_step(wire) ? __builtin_ctzl(args.block) : 0;
    fa_vector scale = fa_vector_splat(args.scale);
    fa_vector share = fa_vector_splat(args.share);
    bool has_base = args.share != 0;
    size_t i = 0;
    for (; i + FA_LANES <= args.count; i += FA_LANES) {
        fa_vector value = fa_vector_load(wire, fa_input_at(wire, args.values, i));
        if (fa_is_step(wire)) {
            value = fa_vector_multiply(
                value, fa_vector_splat(fa_element_load(FA_F32, args.scales, i >> block_bits)));
        }
        value = fa_vector_multiply(value, scale);
        if (has_base) {
            value = fa_vector_add(value, fa_vector_multiply(share, fa_vector_load(FA_F64, args.base + i)));
        }
        fa_vector_store(row, fa_output_at(row, args.row, i), fa_vector_clamp(value, args.limit));
    }
    fa_convert_from(&args, i, wire, fa_is_step(wire), row);
}

FA_REGISTER_SIMD_2(fa_convert, FA_OP_CONVERT, FA_CONVERT_DENSE, FA_FLOATS_AND_SUMS, convert_vectors);
FA_REGISTER_SIMD_2(fa_convert_blocks, FA_OP_CONVERT, FA_CONVERT_BLOCKS, FA_STEPS_INTO_F64, convert_vectors);
