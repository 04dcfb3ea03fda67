/* Gram on OpenBLAS, which keeps a buffer of its own for each thread that is in it. */
#if !defined(FA_WITHOUT_BLAS)

#include <cblas.h>

#include "kernels/gram/gram.h"
#include "kernels/register.h"

FA_INLINE void multiply_by_syrk(const fa_launch *launch, fa_dtype type)
{
    (void)type;
    const fa_gram_args *args = launch->gram;
    cblas_dsyrk(CblasRowMajor, CblasLower, CblasNoTrans, (blasint)args->rows, (blasint)args->columns, 1,
                args->values, (blasint)args->stride, 1, args->products, (blasint)args->rows);
}

static fa_kernel create_syrk(const fa_registration *row)
{
    openblas_set_num_threads(1); /* the caller splits the work */
    return fa_create_plain(row);
}

FA_REGISTER_1(fa_gram_blas, FA_OP_GRAM, FA_GRAM_PARAMS, FA_GRAM_TYPES, BLAS, ANY, create_syrk,
              multiply_by_syrk);

#endif
