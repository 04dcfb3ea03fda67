/* Kernels: what one declares, and how it is launched. docs/internals/kernels.md shows how to add one.
 *
 * A kernel allocates nothing, does no I/O and starts no thread. Its caller splits the work. */
#pragma once

#include "fedagg/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FA_MAX_SLOTS = 4,
    FA_MAX_BATCH = 8,             /* updates in one launch */
    FA_MAX_WORKSPACE = 64 * 1024, /* bytes that any kernel may ask for */
};

typedef enum {
    FA_BACKEND_AUTO, /* a preference, never a kernel's own back end */
    FA_BACKEND_BLAS,
    FA_BACKEND_SIMD,
    FA_BACKEND_REFERENCE,
} fa_backend;

typedef enum {
    FA_ISA_ANY,
    FA_ISA_NEON,
    FA_ISA_AVX2, /* with FMA and F16C */
    FA_ISA_AVX512,
    FA_ISA_VAES256, /* AVX2, with the vector AES instructions */
    FA_ISA_VAES512, /* AVX-512, with them */
} fa_isa;

typedef enum {
    FA_INPUT,
    FA_WORKSPACE,
    FA_OUTPUT,
} fa_role;

typedef struct {
    const char *name; /* NULL past the last slot */
    fa_role role;
    fa_dtype dtype;
} fa_slot;

/* The params-info: what a kernel takes and gives. */
typedef struct {
    fa_layout layout;
    fa_slot slots[FA_MAX_SLOTS];
} fa_params;

/* FA_EXACT: a two's-complement count of 2^-84, the finest step that any allowed weight has. Low limb first.
 */
typedef struct {
    uint64_t limbs[4];
} fa_exact;

/* FA_BINNED: counts of three neighbouring powers of two, as kernels/binned/binned.h explains. */
typedef struct {
    uint64_t high, middle, low;
} fa_binned;

/* What goes with a tensor's weighted sum S. The mean is (S + delta_weight * base) / weight. */
typedef struct {
    double weight, delta_weight;
    uint64_t count;
    fa_exact exact_weight;
} fa_totals;

/* The keys of a tensor in the layout FA_SUM, as they travel. */
typedef struct {
    fa_totals totals;
    fa_binned weight, delta_weight; /* under --reproducible; else zeros */
} fa_sum_keys;

/* FedAvg: sum += weights[k] * update k, over one piece of a tensor.
 *
 *   dense   `count` values from each of `batch` updates; `sum` points at the piece's first element
 *   blocks  the same, starting on a block's boundary; keys[k] points at the piece's first scale
 *   sparse  `count` indices and values from one update; `sum` points at the tensor's first element
 *   rows    `count` indices from one update, each with `width` values, which go to sum[index * stride + 0...]
 *
 * Every pointer is aligned to its element. Values and indices have been checked. */
typedef struct {
    size_t count, batch;
    const void *values[FA_MAX_BATCH];
    const void *keys[FA_MAX_BATCH];
    double weights[FA_MAX_BATCH];
    /* Sparse, as a hint: the sums that the caller folds next, to be prefetched in place of this launch's own,
     * `upcoming_step` bytes for each entry. It may be NULL. */
    const char *upcoming;
    size_t upcoming_step;
    size_t width, stride; /* rows */
    size_t block;         /* blocks: the same for the whole batch */
    bool overwrite;       /* dense and blocks: `sum` holds nothing yet, and must not be read */
    void *sum;
    bool is_read_soon; /* the caller reads `sum` next, so it is best left in the CPU's cache */
} fa_fold_args;

/* Mean: replaces `count` elements of the base model with the mean, rounded once and always finite.
 * totals->weight is positive. Pointers are aligned to their elements. */
typedef struct {
    size_t count;
    const void *sum;
    const fa_totals *totals;
    void *model;
} fa_mean_args;

/* Peak: the largest magnitude among `count` floats, at any alignment; infinity if one is not finite.
 * For booleans, the largest byte. */
typedef struct {
    size_t count;
    const void *values;
    double *peak;
} fa_peak_args;

typedef struct {
    union {
        fa_fold_args fold;
        fa_mean_args mean;
        fa_peak_args peak;
        const struct fa_step_args *step;             /* kernels/step/step.h */
        const struct fa_quantize_args *quantize;     /* kernels/quantize/quantize.h */
        const struct fa_convert_args *convert;       /* kernels/convert/convert.h */
        const struct fa_order_args *order;           /* kernels/order/order.h */
        const struct fa_gram_args *gram;             /* kernels/gram/gram.h */
        const struct fa_truncate_args *truncate;     /* kernels/truncate/truncate.h */
        const struct fa_norm_args *norm;             /* kernels/norm/norm.h */
        const struct fa_noise_args *noise;           /* kernels/noise/noise.h */
        const struct fa_collapse_args *collapse;     /* kernels/collapse/collapse.h */
        const struct fa_merge_args *merge;           /* kernels/merge/merge.h */
        const struct fa_expand_args *expand;         /* kernels/expand/expand.h */
        const struct fa_masked_sum_args *masked_sum; /* kernels/masked_sum/masked_sum.h */
        const struct fa_rescale_args *rescale;       /* kernels/rescale/rescale.h */
    };
    void *workspace; /* the kernel's workspace_bytes, aligned to 64 */
} fa_launch;

typedef struct fa_kernel fa_kernel;

/* A kernel that is ready to run. It is immutable, so any thread may launch it. */
struct fa_kernel {
    const char *op;   /* "FedAvg" */
    const char *name; /* "FedAvg(f32, f64, dense)" */
    fa_params params;
    fa_backend backend;
    fa_isa isa;
    size_t workspace_bytes;
    void (*launch)(const fa_launch *launch);
};

#ifdef __cplusplus
}
#endif
