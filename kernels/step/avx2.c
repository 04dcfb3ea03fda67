#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

#include "kernels/step/simd.h"

FA_REGISTER_2(fa_step_avx2, FA_OP_STEP, FA_STEP_PARAMS, FA_FLOATS_AND_SUMS, SIMD, AVX2, fa_create_plain,
              step);

#endif
