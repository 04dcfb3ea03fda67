/* Dense FedAvg on OpenBLAS. It goes a tile at a time, which keeps the sum in cache while the batch is added,
 * and keeps every length far inside the library's 32 bits. */
#if !defined(FA_WITHOUT_BLAS)

#include <cblas.h>

#include "kernels/fedavg/fedavg.h"
#include "kernels/simd/vector.h"

enum {
    AXPY_TILE_BYTES = 512, /* small, so that prefetching is spread evenly over the batch */
    GEMV_TILE = 128,       /* small enough for OpenBLAS to keep its own buffer on the stack */
    VALUES_AHEAD = 1024,   /* bytes */
    SUM_AHEAD = 2048,      /* bytes */
};

_Static_assert(FA_MAX_BATCH *GEMV_TILE * sizeof(double) <= FA_FOLD_WORKSPACE, "the widened tiles must fit");

/* A fresh sum is cleared here, never by scaling with 0, which may read it and so let a NaN through. */
FA_INLINE void *begin_tile(const fa_fold_args *args, size_t at, size_t count, fa_dtype sum)
{
    void *tile = fa_output_at(sum, args->sum, at);
    if (args->overwrite) {
        memset(tile, 0, count * fa_element_size(sum));
    }
    fa_prefetch(tile, SUM_AHEAD, count * fa_element_size(sum));
    return tile;
}

FA_INLINE void fold_by_axpy(const fa_launch *launch, fa_dtype dtype)
{
    const fa_fold_args *args = &launch->fold;
    size_t step = AXPY_TILE_BYTES / fa_element_size(dtype);
    for (size_t at = 0; at < args->count; at += step) {
        size_t count = fa_min(step, args->count - at);
        void *tile = begin_tile(args, at, count, dtype);
        for (size_t k = 0; k < args->batch; k++) {
            const void *values = fa_input_at(dtype, args->values[k], at);
            fa_prefetch(values, VALUES_AHEAD, AXPY_TILE_BYTES);
            if (dtype == FA_F64) {
                cblas_daxpy((blasint)count, args->weights[k], values, 1, tile, 1);
            } else {
                cblas_saxpy((blasint)count, (float)args->weights[k], values, 1, tile, 1);
            }
        }
    }
}

FA_INLINE void widen(double *restrict wide, const float *restrict values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        wide[i] = values[i];
    }
}

/* BLAS has no f32 into f64. So the batch's tiles are widened into the columns of a matrix, and the sum gains
 * that matrix times the weights. */
FA_INLINE void fold_by_gemv(const fa_launch *launch, fa_dtype wire, fa_dtype sum)
{
    const fa_fold_args *args = &launch->fold;
    double *matrix = launch->workspace;
    for (size_t at = 0; at < args->count; at += GEMV_TILE) {
        size_t count = fa_min(GEMV_TILE, args->count - at);
        for (size_t k = 0; k < args->batch; k++) {
            const float *values = fa_input_at(wire, args->values[k], at);
            fa_prefetch(values, VALUES_AHEAD, GEMV_TILE * sizeof *values);
            if (count == GEMV_TILE) {
                widen(matrix + k * GEMV_TILE, values, GEMV_TILE); /* a constant length gets vectorised */
            } else {
                widen(matrix + k * GEMV_TILE, values, count);
            }
        }
        cblas_dgemv(CblasColMajor, CblasNoTrans, (blasint)count, (blasint)args->batch, 1, matrix, GEMV_TILE,
                    args->weights, 1, 1, begin_tile(args, at, count, sum), 1);
    }
}

static fa_kernel create_axpy(const fa_registration *row)
{
    openblas_set_num_threads(1); /* the caller splits the work */
    return fa_create_plain(row);
}

static fa_kernel create_gemv(const fa_registration *row)
{
    fa_kernel kernel = create_axpy(row);
    kernel.workspace_bytes = FA_MAX_BATCH * GEMV_TILE * sizeof(double);
    return kernel;
}

/* clang-format off */
#define AXPY_PARAMS(dtype) FA_DENSE_FOLD(dtype, dtype)
#define GEMV_PARAMS(wire, sum) \
    {FA_DENSE, {{"values", FA_INPUT, wire}, {"tiles", FA_WORKSPACE, sum}, {"sum", FA_OUTPUT, sum}}}
#define F32_INTO_F64(X, ...) X(FA_F32, FA_F64, __VA_ARGS__)
/* clang-format on */

FA_REGISTER_1(fa_axpy_blas, FA_OP_FEDAVG, AXPY_PARAMS, FA_SUMS, BLAS, ANY, create_axpy, fold_by_axpy);
FA_REGISTER_2(fa_gemv_blas, FA_OP_FEDAVG, GEMV_PARAMS, F32_INTO_F64, BLAS, ANY, create_gemv, fold_by_gemv);

#endif
