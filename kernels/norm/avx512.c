#if defined(__x86_64__)

#include "kernels/simd/avx512.h"

#include "kernels/norm/simd.h"

FA_REGISTER_NORMS(avx512, SIMD, AVX512);

#endif
