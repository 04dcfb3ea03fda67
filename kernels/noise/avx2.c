#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

#include "kernels/noise/simd.h"

FA_REGISTER_1(fa_noise_avx2, FA_OP_NOISE, FA_NOISE_PARAMS, FA_NOISE_SUMS, SIMD, AVX2, fa_create_plain,
              add_noise);

#endif
