/* Element types, layouts and tensors. The enums' values are those of fedagg.proto. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FA_MAX_RANK = 32,
    FA_MAX_TENSOR_NAME = 1024, /* bytes */
    FA_MAX_TENSORS = 1 << 18,
    FA_MIN_BLOCK = 16,
    FA_MAX_BLOCK = 4096,
    FA_SUM_KEYS = 13, /* 64-bit words */
};

/* Of a tensor, a model or an update. Sums and small multiples of sizes below this cannot overflow. */
#define FA_MAX_BYTES (UINT64_C(1) << 48)

typedef enum {
    FA_NO_DTYPE,
    FA_F64,
    FA_F32,
    FA_F16,
    FA_BF16,
    FA_I64,
    FA_I32,
    FA_I16,
    FA_I8,
    FA_U64,
    FA_U32,
    FA_U16,
    FA_U8,
    FA_BOOL,
    FA_EXACT,  /* the wide fixed-point sum of 64-bit integers; only in the layout FA_SUM */
    FA_BINNED, /* the sum that does not depend on the order of its terms; likewise */
    FA_I4,     /* only in FA_BLOCKS: -8 to 7, two to a byte, with the first in the low half */

    /* Opaque types: no arithmetic is done on them, so their tensors are dense, and frozen or local. */
    FA_F8_E4M3 = 20,
    FA_F8_E5M2,
    FA_F8_E4M3FNUZ,
    FA_F8_E5M2FNUZ,
    FA_F8_E8M0,
    FA_F6_E2M3,
    FA_F6_E3M2,
    FA_F4,
    FA_C64,
    FA_DTYPE_COUNT
} fa_dtype;

/* FA_SPARSE, FA_ROWS and FA_BLOCKS hold a delta, with absent entries zero. */
typedef enum {
    FA_DENSE,
    FA_SPARSE, /* `entries` flat indices, and as many values */
    FA_ROWS,   /* `entries` indices along the first axis, and as many whole rows */
    FA_BLOCKS, /* an f32 scale for each `block` values, and every value as i8 or i4 */
    FA_SUM,    /* only from a relay: totals, and `entries` weighted sums, which is none or all */
    FA_LAYOUT_COUNT
} fa_layout;

/* A view: it owns nothing that it points to. Data is little-endian and row-major, and need not be aligned. */
typedef struct {
    const char *name;
    fa_dtype dtype;
    fa_layout layout;
    size_t rank;
    const uint64_t *shape; /* of the whole tensor, whatever the layout */
    const void *values;

    const void *keys;     /* what says how to read the values: the indices, or the scales */
    uint64_t entries;     /* FA_SPARSE, FA_ROWS and FA_SUM */
    fa_dtype index_dtype; /* FA_SPARSE and FA_ROWS: FA_I32 or FA_I64 */
    uint32_t block;       /* FA_BLOCKS: a power of two, FA_MIN_BLOCK to FA_MAX_BLOCK */
} fa_tensor;

/* On the wire a tensor is its keys, then its values. */
typedef struct {
    uint64_t elements;  /* of the whole tensor */
    uint64_t row_width; /* values for each index: 1 unless the layout is FA_ROWS */
    uint64_t key_count, key_bytes;
    uint64_t value_count, value_bytes;
} fa_extent;

/* In bytes. It is 1 for the 4-bit and 6-bit types, whose elements are packed with no padding, so take a
 * tensor's size from fa_tensor_dense_bytes. An fa_extent counts the values of an opaque type in this unit. */
size_t fa_dtype_size(fa_dtype dtype);
bool fa_dtype_is_float(fa_dtype dtype); /* false for the opaque types */
bool fa_dtype_is_opaque(fa_dtype dtype);
/* The largest finite value of a float type. */
double fa_dtype_max(fa_dtype dtype);

/* Fails with FA_BAD_NAME. */
bool fa_check_tensor_name(const char *name, fa_error *err);

/* Checks a description from outside (name, enums, rank, sizes), and works out its sizes. Reads no data.
 * Fails with FA_BAD_NAME, FA_TYPE_MISMATCH, FA_MALFORMED, FA_BAD_INDEX or FA_LIMIT_EXCEEDED, naming the
 * tensor. */
bool fa_tensor_measure(const fa_tensor *tensor, fa_extent *extent, fa_error *err);

/* These two are for tensors that have passed fa_tensor_measure. They ignore the layout. */
uint64_t fa_tensor_elements(const fa_tensor *tensor);
uint64_t fa_tensor_dense_bytes(const fa_tensor *tensor);

bool fa_tensor_same_shape(const fa_tensor *a, const fa_tensor *b);

#ifdef __cplusplus
}
#endif
