#if defined(__aarch64__)

#include "kernels/simd/neon.h"

#include "kernels/convert/simd.h"

FA_REGISTER_2(fa_convert_neon, FA_OP_CONVERT, FA_CONVERT_DENSE, FA_FLOATS_AND_SUMS, SIMD, NEON,
              fa_create_plain, convert_vectors);
FA_REGISTER_2(fa_convert_blocks_neon, FA_OP_CONVERT, FA_CONVERT_BLOCKS, FA_I8_INTO_F64, SIMD, NEON,
              fa_create_plain, convert_vectors);

#endif
