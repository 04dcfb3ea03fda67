#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

#include "kernels/convert/simd.h"

FA_REGISTER_2(fa_convert_avx2, FA_OP_CONVERT, FA_CONVERT_DENSE, FA_FLOATS_AND_SUMS, SIMD, AVX2,
              fa_create_plain, convert_vectors);
FA_REGISTER_2(fa_convert_blocks_avx2, FA_OP_CONVERT, FA_CONVERT_BLOCKS, FA_I8_INTO_F64, SIMD, AVX2,
              fa_create_plain, convert_vectors);

#endif
