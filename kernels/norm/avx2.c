#if defined(__x86_64__)

#include "kernels/simd/avx2.h"

#include "kernels/norm/simd.h"

FA_REGISTER_NORMS(avx2, SIMD, AVX2);

#endif
