#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

#include "kernels/fedavg/simd.h"
#include "kernels/mean/simd.h"
#include "kernels/peak/simd.h"

FA_REGISTER_2(fa_dense_avx2, FA_OP_FEDAVG, FA_DENSE_FOLD, FA_FLOATS_AND_SUMS, SIMD, AVX2, fa_create_plain,
              fold_dense);
FA_REGISTER_1(fa_blocks_avx2, FA_OP_FEDAVG, FA_BLOCKS_FOLD, FA_SUMS, SIMD, AVX2, fa_create_plain,
              fold_blocks);
FA_REGISTER_2(fa_rows_f64_avx2, FA_OP_FEDAVG, FA_ROWS_INTO_F64, FA_FLOATS_AND_INDICES, SIMD, AVX2,
              fa_create_plain, rows_into_f64);
FA_REGISTER_2(fa_rows_f32_avx2, FA_OP_FEDAVG, FA_ROWS_INTO_F32, FA_FLOATS_AND_INDICES, SIMD, AVX2,
              fa_create_plain, rows_into_f32);
FA_REGISTER_2(fa_mean_avx2, FA_OP_MEAN, FA_MEAN_PARAMS, FA_FLOATS_AND_SUMS, SIMD, AVX2, fa_create_plain,
              mean_floats);
FA_REGISTER_1(fa_peak_avx2, FA_OP_PEAK, FA_PEAK_PARAMS, FA_FLOATS_AND_BOOL, SIMD, AVX2, fa_create_plain,
              find_peak);

#endif
