/* Every family of kernels. A row here is all it takes for one to be matched, tested and benchmarked. */
#include "kernels/register.h"

/* clang-format off */
#define PORTABLE_FAMILIES(X) \
    X(fa_dense_reference) X(fa_integer_reference) X(fa_exact_reference) X(fa_blocks_reference) \
    X(fa_sparse_f64_reference) X(fa_sparse_f32_reference) X(fa_rows_f64_reference) \
    X(fa_rows_f32_reference) X(fa_sparse_f64_scatter) X(fa_sparse_f32_scatter) \
    X(fa_mean_reference) X(fa_mean_integer_reference) X(fa_mean_exact_reference) \
    X(fa_delta_norm_reference) X(fa_weights_norm_reference) X(fa_blocks_norm_reference) \
    X(fa_peak_reference) \
    X(fa_binned_dense_reference) X(fa_binned_blocks_reference) X(fa_binned_rows_reference) \
    X(fa_collapse_reference) \
    X(fa_merge_reference) \
    X(fa_binned_sparse_reference) X(fa_binned_sparse_scatter) \
    X(fa_convert_reference) X(fa_convert_integer_reference) X(fa_convert_blocks_reference) \
    X(fa_noise_reference) \
    X(fa_order_reference) X(fa_order_exact_reference) \
    X(fa_gram_reference) X(fa_truncate_reference) \
    X(fa_masked_sum_reference) X(fa_rescale_reference) \
    X(fa_step_reference) X(fa_quantize_reference)

/* Every instruction set has these. */
#define SIMD_FAMILIES(X, isa) \
    X(fa_dense_##isa) X(fa_blocks_##isa) X(fa_rows_f64_##isa) X(fa_rows_f32_##isa) \
    X(fa_mean_##isa) \
    X(fa_delta_norm_##isa) X(fa_weights_norm_##isa) X(fa_blocks_norm_##isa) \
    X(fa_peak_##isa) \
    X(fa_binned_dense_##isa) X(fa_binned_blocks_##isa) X(fa_binned_rows_##isa) \
    X(fa_collapse_##isa) \
    X(fa_merge_##isa) \
    X(fa_convert_##isa) X(fa_convert_blocks_##isa) \
    X(fa_noise_##isa) \
    X(fa_order_##isa) \
    X(fa_masked_sum_##isa) X(fa_rescale_##isa) \
    X(fa_step_##isa) X(fa_quantize_##isa)
/* clang-format on */

#if defined(__x86_64__)
#define NATIVE_FAMILIES(X)                                                                                   \
    SIMD_FAMILIES(X, avx2) SIMD_FAMILIES(X, avx512) X(fa_expand_vaes256) X(fa_expand_vaes512)
#elif defined(__aarch64__)
#define NATIVE_FAMILIES(X) SIMD_FAMILIES(X, neon)
#else
#define NATIVE_FAMILIES(X)
#endif

/* A cross-compiled self-test has no OpenBLAS or OpenSSL to link with. */
#if defined(FA_WITHOUT_BLAS)
#define BLAS_FAMILIES(X)
#else
#define BLAS_FAMILIES(X) X(fa_axpy_blas) X(fa_gemv_blas) X(fa_gram_blas) X(fa_truncate_blas)
#endif
#if defined(FA_WITHOUT_OPENSSL)
#define OPENSSL_FAMILIES(X)
#else
#define OPENSSL_FAMILIES(X) X(fa_expand_reference)
#endif

#define FAMILIES(X) PORTABLE_FAMILIES(X) BLAS_FAMILIES(X) OPENSSL_FAMILIES(X) NATIVE_FAMILIES(X)

#define DECLARE(family) extern const fa_family family;
#define ADDRESS(family) &(family),

FAMILIES(DECLARE)

static const fa_family *const families[] = {FAMILIES(ADDRESS)};

const fa_kernel_table fa_builtin_kernels = {families, FA_COUNT(families)};
