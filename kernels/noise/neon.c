#if defined(__aarch64__)

#include "kernels/simd/neon.h"

#include "kernels/noise/simd.h"

FA_REGISTER_1(fa_noise_neon, FA_OP_NOISE, FA_NOISE_PARAMS, FA_NOISE_SUMS, SIMD, NEON, fa_create_plain,
              add_noise);

#endif
