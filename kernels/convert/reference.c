#include "kernels/convert/scalar.h"

FA_INLINE void convert_dense(const fa_launch *launch, fa_dtype wire, fa_dtype row)
{
    fa_convert_from(launch->convert, 0, wire, false, row);
}

FA_INLINE void convert_blocks(const fa_launch *launch, fa_dtype wire, fa_dtype row)
{
    fa_convert_from(launch->convert, 0, wire, true, row);
}

FA_REGISTER_2(fa_convert_reference, FA_OP_CONVERT, FA_CONVERT_DENSE, FA_FLOATS_AND_SUMS, REFERENCE, ANY,
              fa_create_plain, convert_dense);
FA_REGISTER_2(fa_convert_integer_reference, FA_OP_CONVERT, FA_CONVERT_DENSE, FA_SMALL_INTEGERS_AND_SUM,
              REFERENCE, ANY, fa_create_plain, convert_dense);
FA_REGISTER_2(fa_convert_blocks_reference, FA_OP_CONVERT, FA_CONVERT_BLOCKS, FA_STEPS_INTO_F64, REFERENCE,
              ANY, fa_create_plain, convert_blocks);
