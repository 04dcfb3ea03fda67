/* The memory that OpenBLAS takes for itself, in each thread that multiplies matrices with it. */
#pragma once

#include "server/aggregate/options/options.h"

enum {
    FA_BLAS_MAPPING = 129 << 20, /* it maps this, and retries for ever if it cannot */
    FA_BLAS_BUFFER = 8 << 20     /* as much of that as it touches */
};

/* Returns what is mapped and never touched. */
static inline uint64_t fa_blas_address_space(const fa_aggregate_options *options)
{
    bool uses_blas = options->kernel_backend != FA_BACKEND_REFERENCE;
    return uses_blas ? options->threads * (FA_BLAS_MAPPING - FA_BLAS_BUFFER) : 0;
}
