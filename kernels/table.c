/* Every family of kernels. A row here is all it takes for one to be matched, tested and benchmarked. */
#include "kernels/register.h"

#define PORTABLE_FAMILIES(X)                                                                                 \
    X(fa_dense_reference)                                                                                    \
    X(fa_integer_reference)                                                                                  \
    X(fa_exact_reference)                                                                                    \
    X(fa_blocks_reference)                                                                                   \
    X(fa_sparse_f64_reference)                                                                               \
    X(fa_sparse_f32_reference)                                                                               \
    X(fa_rows_f64_reference)                                                                                 \
    X(fa_rows_f32_reference)                                                                                 \
    X(fa_mean_reference)                                                                                     \
    X(fa_mean_integer_reference)                                                                             \
    X(fa_mean_exact_reference)                                                                               \
    X(fa_peak_reference)

#define FAMILIES(X) PORTABLE_FAMILIES(X)

#define DECLARE(family) extern const fa_family family;
#define ADDRESS(family) &(family),

FAMILIES(DECLARE)

static const fa_family *const families[] = {FAMILIES(ADDRESS)};

const fa_kernel_table fa_builtin_kernels = {families, FA_COUNT(families)};
