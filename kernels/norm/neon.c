#if defined(__aarch64__)

#include "kernels/simd/neon.h"

#include "kernels/norm/simd.h"

FA_REGISTER_NORMS(neon, SIMD, NEON);

#endif
