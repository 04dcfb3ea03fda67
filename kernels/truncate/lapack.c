/* Truncate on OpenBLAS's LAPACK. With the vectors as columns, the matrix is L R'. The QR decompositions
 * L = Ql Tl and R = Qr Tr make that Ql (Tl Tr') Qr', so only the small core Tl Tr' needs an SVD. */
#if !defined(FA_WITHOUT_BLAS)

#include <cblas.h>
#include <string.h>

#include "kernels/register.h"
#include "kernels/truncate/truncate.h"

/* Debian's OpenBLAS has no LAPACKE, so these are the Fortran routines. Each text's length follows the other
 * arguments. dgeqrt is several times as fast as dgeqrf on a tall, thin matrix. */
void dgeqrt_(const blasint *m, const blasint *n, const blasint *nb, double *a, const blasint *lda, double *t,
             const blasint *ldt, double *work, blasint *info);
void dgemqrt_(const char *side, const char *trans, const blasint *m, const blasint *n, const blasint *k,
              const blasint *nb, const double *v, const blasint *ldv, const double *t, const blasint *ldt,
              double *c, const blasint *ldc, double *work, blasint *info, size_t, size_t);
void dgesdd_(const char *jobz, const blasint *m, const blasint *n, double *a, const blasint *lda, double *s,
             double *u, const blasint *ldu, double *vt, const blasint *ldvt, double *work,
             const blasint *lwork, blasint *iwork, blasint *info, size_t);
void dgesvd_(const char *jobu, const char *jobvt, const blasint *m, const blasint *n, double *a,
             const blasint *lda, double *s, double *u, const blasint *ldu, double *vt, const blasint *ldvt,
             double *work, const blasint *lwork, blasint *info, size_t, size_t);

/* One side's QR decomposition. Q has `span` columns, and stays in LAPACK's own form. */
typedef struct {
    blasint length, terms, span, block;
    double *vectors, *reflectors;
} side;

static double *take(double **room, size_t count)
{
    *room += count;
    return *room - count;
}

static side describe_side(double *vectors, size_t length, size_t terms, double **room)
{
    size_t span = fa_min(length, terms);
    size_t block = fa_min(span, FA_TRUNCATE_BLOCK);
    return (side){(blasint)length, (blasint)terms, (blasint)span,
                  (blasint)block,  vectors,        take(room, block * span)};
}

static void decompose(const side *self, double *work)
{
    blasint info;
    dgeqrt_(&self->length, &self->terms, &self->block, self->vectors, &self->length, self->reflectors,
            &self->block, work, &info);
}

static const double *copy_triangle(const side *self, double **work)
{
    size_t span = (size_t)self->span, terms = (size_t)self->terms;
    double *triangle = memset(take(work, span * terms), 0, span * terms * sizeof(double));
    for (size_t k = 0; k < terms; k++) {
        memcpy(triangle + k * span, self->vectors + k * (size_t)self->length,
               fa_min(k + 1, span) * sizeof(double));
    }
    return triangle;
}

static void form_core(const side *left, const side *right, double *core, double *work)
{
    const double *of_left = copy_triangle(left, &work);
    const double *of_right = copy_triangle(right, &work);
    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, left->span, right->span, left->terms, 1, of_left,
                left->span, of_right, right->span, 0, core, left->span);
}

/* Multiplies Q by the core's singular vectors. Element i of vector k is at small[k * apart + i * step]. */
static void expand(const side *self, const double *small, size_t apart, size_t step, size_t kept,
                   double *vectors, double *work)
{
    size_t length = (size_t)self->length;
    memset(vectors, 0, kept * length * sizeof(double));
    for (size_t k = 0; k < kept; k++) {
        for (size_t i = 0; i < (size_t)self->span; i++) {
            vectors[k * length + i] = small[k * apart + i * step];
        }
    }
    blasint info;
    dgemqrt_("L", "N", &self->length, &(blasint){(blasint)kept}, &self->span, &self->block, self->vectors,
             &self->length, self->reflectors, &self->block, vectors, &self->length, work, &info, 1, 1);
}

FA_INLINE void truncate_by_qr(const fa_launch *launch, fa_dtype type)
{
    (void)type;
    const fa_truncate_args *args = launch->truncate;
    size_t rank = fa_truncate_rank(args->terms, args->rows, args->columns);
    double *work = args->room;
    side left = describe_side(args->left, args->rows, args->terms, &work);
    side right = describe_side(args->right, args->columns, args->terms, &work);
    double *core = take(&work, (size_t)left.span * (size_t)right.span);
    double *u = take(&work, (size_t)left.span * rank);
    double *vt = take(&work, rank * (size_t)right.span);
    blasint *integers = (void *)take(&work, 8 * rank);
    blasint work_size =
        (blasint)(args->room + fa_truncate_room(args->terms, args->rows, args->columns) - work);

    decompose(&left, work);
    decompose(&right, work);
    form_core(&left, &right, core, work);
    blasint vt_rows = (blasint)rank, info;
    dgesdd_("S", &left.span, &right.span, core, &left.span, args->values, u, &left.span, vt, &vt_rows, work,
            &work_size, integers, &info, 1);
    if (info != 0) { /* Divide and conquer does not converge on a few matrices, which QR iteration solves. */
        form_core(&left, &right, core, work);
        dgesvd_("S", "S", &left.span, &right.span, core, &left.span, args->values, u, &left.span, vt,
                &vt_rows, work, &work_size, &info, 1, 1);
    }
    expand(&left, u, (size_t)left.span, 1, args->kept, args->left_vectors, work);
    expand(&right, vt, 1, rank, args->kept, args->right_vectors, work);
}

static fa_kernel create_lapack(const fa_registration *row)
{
    openblas_set_num_threads(1); /* the caller splits the work */
    return fa_create_plain(row);
}

FA_REGISTER_1(fa_truncate_blas, FA_OP_TRUNCATE, FA_TRUNCATE_PARAMS, FA_TRUNCATE_TYPES, BLAS, ANY,
              create_lapack, truncate_by_qr);

#endif
