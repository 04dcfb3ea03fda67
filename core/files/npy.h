/* The header of one NumPy array: a signature, a version, a length, and a Python dictionary such as {'descr':
 * '<f4', 'fortran_order': False, 'shape': (2, 3), }. Any thread may parse one. */
#pragma once

#include "fedagg/tensor.h"

enum {
    FA_NPY_PREFIX = 12, /* enough bytes to tell the header's size */
    FA_NPY_MAX_HEADER = 16 * 1024,
};

typedef struct {
    size_t header_bytes; /* where the data begins */
    fa_dtype dtype;
    bool big_endian, fortran_order;
    size_t rank;
    uint64_t shape[FA_MAX_RANK];
} fa_npy;

/* From the first FA_NPY_PREFIX bytes, the size of the whole header: more than that, and at most
 * FA_NPY_MAX_HEADER. */
bool fa_npy_measure(const void *prefix, size_t *header_bytes, fa_error *err);

/* Parses the header at the start of these bytes. The shape's product is not checked. */
bool fa_npy_parse(const void *file, size_t size, fa_npy *array, fa_error *err);
