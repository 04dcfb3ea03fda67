#if defined(__aarch64__)

#include "kernels/simd/neon.h"

#include "kernels/step/simd.h"

FA_REGISTER_2(fa_step_neon, FA_OP_STEP, FA_STEP_PARAMS, FA_FLOATS_AND_SUMS, SIMD, NEON, fa_create_plain,
              step);

#endif
