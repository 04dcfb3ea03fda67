#if defined(__x86_64__)

#include "kernels/simd/avx512.h"

#include "kernels/step/simd.h"

FA_REGISTER_2(fa_step_avx512, FA_OP_STEP, FA_STEP_PARAMS, FA_FLOATS_AND_SUMS, SIMD, AVX512, fa_create_plain,
              step);

#endif
