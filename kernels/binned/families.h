/* The rows of kernels/table.c for binned sums: FedAvg into them, Collapse, and Merge. */
#pragma once

/* clang-format off */
#define FA_BINNED_KINDS(X, isa) \
    X(fa_binned_dense_##isa) \
    X(fa_binned_blocks_##isa) \
    X(fa_binned_rows_##isa) \
    X(fa_collapse_##isa) \
    X(fa_merge_##isa)

#if defined(__x86_64__)
#define FA_BINNED_NATIVE(X) FA_BINNED_KINDS(X, avx2) FA_BINNED_KINDS(X, avx512)
#elif defined(__aarch64__)
#define FA_BINNED_NATIVE(X) FA_BINNED_KINDS(X, neon)
#else
#define FA_BINNED_NATIVE(X)
#endif

#define FA_BINNED_FAMILIES(X) \
    FA_BINNED_KINDS(X, reference) X(fa_binned_sparse_reference) X(fa_binned_sparse_scatter) FA_BINNED_NATIVE(X)
/* clang-format on */
