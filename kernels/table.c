/* Every family of kernels. A row here is all it takes for one to be matched, tested and benchmarked. */
#include "kernels/binned/families.h"
#include "kernels/convert/convert.h"
#include "kernels/gram/gram.h"
#include "kernels/noise/noise.h"
#include "kernels/norm/norm.h"
#include "kernels/order/order.h"
#include "kernels/register.h"
#include "kernels/step/step.h"

#define PORTABLE_FAMILIES(X)                                                                                 \
    X(fa_dense_reference)                                                                                    \
    X(fa_integer_reference)                                                                                  \
    X(fa_exact_reference)                                                                                    \
    X(fa_blocks_reference)                                                                                   \
    X(fa_sparse_f64_reference)                                                                               \
    X(fa_sparse_f32_reference)                                                                               \
    X(fa_rows_f64_reference)                                                                                 \
    X(fa_rows_f32_reference)                                                                                 \
    X(fa_sparse_f64_scatter)                                                                                 \
    X(fa_sparse_f32_scatter)                                                                                 \
    X(fa_mean_reference)                                                                                     \
    X(fa_mean_integer_reference)                                                                             \
    X(fa_mean_exact_reference)                                                                               \
    FA_NORM_FAMILIES(X, reference)                                                                           \
    X(fa_peak_reference)

/* Those of kernels/simd, which every instruction set has. */
/* clang-format off */
#define SIMD_FAMILIES(X, isa) \
    X(fa_dense_##isa) \
    X(fa_blocks_##isa) \
    X(fa_rows_f64_##isa) \
    X(fa_rows_f32_##isa) \
    X(fa_mean_##isa) \
    FA_NORM_FAMILIES(X, isa) \
    X(fa_peak_##isa)
/* clang-format on */

#if defined(__x86_64__)
#define NATIVE_FAMILIES(X) SIMD_FAMILIES(X, avx2) SIMD_FAMILIES(X, avx512)
#elif defined(__aarch64__)
#define NATIVE_FAMILIES(X) SIMD_FAMILIES(X, neon)
#else
#define NATIVE_FAMILIES(X)
#endif

/* A cross-compiled self-test has no OpenBLAS to link with. */
#if defined(FA_WITHOUT_BLAS)
#define BLAS_FAMILIES(X)
#else
#define BLAS_FAMILIES(X) X(fa_axpy_blas) X(fa_gemv_blas)
#endif

/* clang-format off */
#define FAMILIES(X) \
    PORTABLE_FAMILIES(X) \
    BLAS_FAMILIES(X) \
    FA_BINNED_FAMILIES(X) \
    FA_CONVERT_FAMILIES(X) \
    FA_NOISE_FAMILIES(X) \
    FA_ORDER_FAMILIES(X) \
    FA_GRAM_FAMILIES(X) \
    FA_STEP_FAMILIES(X) \
    NATIVE_FAMILIES(X)
/* clang-format on */

#define DECLARE(family) extern const fa_family family;
#define ADDRESS(family) &(family),

FAMILIES(DECLARE)

static const fa_family *const families[] = {FAMILIES(ADDRESS)};

const fa_kernel_table fa_builtin_kernels = {families, FA_COUNT(families)};
