#if defined(__aarch64__)

#include "kernels/simd/neon.h"

#include "kernels/fedavg/simd.h"
#include "kernels/mean/simd.h"
#include "kernels/peak/simd.h"

FA_REGISTER_2(fa_dense_neon, FA_OP_FEDAVG, FA_DENSE_FOLD, FA_FLOATS_AND_SUMS, SIMD, NEON, fa_create_plain,
              fold_dense);
FA_REGISTER_1(fa_blocks_neon, FA_OP_FEDAVG, FA_BLOCKS_FOLD, FA_SUMS, SIMD, NEON, fa_create_plain,
              fold_blocks);
FA_REGISTER_2(fa_rows_f64_neon, FA_OP_FEDAVG, FA_ROWS_INTO_F64, FA_FLOATS_AND_INDICES, SIMD, NEON,
              fa_create_plain, rows_into_f64);
FA_REGISTER_2(fa_rows_f32_neon, FA_OP_FEDAVG, FA_ROWS_INTO_F32, FA_FLOATS_AND_INDICES, SIMD, NEON,
              fa_create_plain, rows_into_f32);
FA_REGISTER_2(fa_mean_neon, FA_OP_MEAN, FA_MEAN_PARAMS, FA_FLOATS_AND_SUMS, SIMD, NEON, fa_create_plain,
              mean_floats);
FA_REGISTER_1(fa_peak_neon, FA_OP_PEAK, FA_PEAK_PARAMS, FA_FLOATS_AND_BOOL, SIMD, NEON, fa_create_plain,
              find_peak);

#endif
