/* Truncate's samples, and its two evaluators. A sample is built from its answer: the singular vectors are
 * those of the cosine transform, and shears then mix the terms without changing their sum.
 *
 * `values` has the factors, `keys` has a copy of them to destroy and the room, and `output` has the singular
 * values, the left vectors and the right vectors. */
#include "kernels/truncate/truncate.h"

#include <math.h>
#include <string.h>

enum {
    MOST_COLUMNS = 1 << 15 /* as in a wide layer */
};

/* Some samples have a lower rank than their sizes allow. */
static size_t rank_of(const fa_sample *sample, const fa_truncate_args *sizes)
{
    size_t most = fa_truncate_rank(sizes->terms, sizes->rows, sizes->columns);
    return sample->plan.fresh ? most : (most + 1) / 2;
}

static fa_truncate_args sizes_of(const fa_sample *sample)
{
    const fa_sample_plan *plan = &sample->plan;
    fa_truncate_args sizes = {.terms = plan->updates,
                              .rows = plan->width,
                              .columns = fa_max(fa_min(plan->elements, MOST_COLUMNS), 1)};
    sizes.kept = fa_divide_up(rank_of(sample, &sizes), plan->sparsity);
    return sizes;
}

static void point_at_output(const fa_sample *sample, fa_truncate_args *args)
{
    args->values = fa_array_at(&sample->output, 0, 0);
    args->left_vectors = args->values + fa_truncate_rank(args->terms, args->rows, args->columns);
    args->right_vectors = args->left_vectors + args->kept * args->rows;
}

static double singular_value(size_t k, size_t rank)
{
    return k < rank ? (double)(rank - k) / (double)rank : 0;
}

/* These are orthonormal for k below `length`, and each begins with a positive element. */
static void write_cosine(double *vector, size_t length, size_t k, double factor)
{
    factor *= sqrt((k == 0 ? 1 : 2) / (double)length);
    for (size_t i = 0; i < length; i++) {
        vector[i] = factor * cos(M_PI * ((double)i + 0.5) * (double)k / (double)length);
    }
}

static void add_multiple(double *vectors, size_t length, size_t to, size_t from, double factor)
{
    for (size_t i = 0; i < length; i++) {
        vectors[to * length + i] += factor * vectors[from * length + i];
    }
}

bool fa_truncate_make_sample(fa_sample *sample, fa_error *err)
{
    fa_truncate_args sizes = sizes_of(sample);
    size_t terms = sizes.terms, rows = sizes.rows, columns = sizes.columns;
    size_t inputs = terms * (rows + columns);
    size_t outputs = fa_truncate_rank(terms, rows, columns) + sizes.kept * (rows + columns);
    if (!fa_array_create(&sample->values, FA_F64, 1, inputs, err) ||
        !fa_array_create(&sample->keys, FA_F64, 1, inputs + fa_truncate_room(terms, rows, columns), err) ||
        !fa_array_create(&sample->output, FA_F64, 1, outputs, err)) {
        return false;
    }
    double *left = fa_array_at(&sample->values, 0, 0), *right = left + terms * rows;
    for (size_t k = 0; k < terms; k++) {
        write_cosine(left + k * rows, rows, k, singular_value(k, rank_of(sample, &sizes)));
        write_cosine(right + k * columns, columns, k, 1);
    }
    for (size_t shear = 0; terms > 1 && shear < 2 * terms; shear++) {
        size_t j = shear % terms, k = (j + 1 + fa_sample_random(sample) % (terms - 1)) % terms;
        double factor = fa_sample_uniform(sample);
        add_multiple(left, rows, j, k, factor);
        add_multiple(right, columns, k, j, -factor);
    }
    sample->tolerance = 1e-11;
    sample->input_bytes = fa_array_bytes(&sample->values);
    sample->output_bytes = fa_array_bytes(&sample->output);
    return true;
}

void fa_truncate_evaluate_reference(fa_sample *sample)
{
    fa_truncate_args args = sizes_of(sample);
    point_at_output(sample, &args);
    for (size_t k = 0; k < fa_truncate_rank(args.terms, args.rows, args.columns); k++) {
        args.values[k] = singular_value(k, rank_of(sample, &args));
    }
    for (size_t k = 0; k < args.kept; k++) {
        write_cosine(args.left_vectors + k * args.rows, args.rows, k, 1);
        write_cosine(args.right_vectors + k * args.columns, args.columns, k, 1);
    }
}

void fa_truncate_evaluate_kernel(fa_sample *sample, const fa_kernel *kernel)
{
    fa_truncate_args args = sizes_of(sample);
    point_at_output(sample, &args);
    args.left = memcpy(sample->keys.data, sample->values.data, fa_array_bytes(&sample->values));
    args.right = args.left + args.terms * args.rows;
    args.room = args.right + args.terms * args.columns;
    kernel->launch(&(fa_launch){.truncate = &args});
    for (size_t k = 0; k < args.kept; k++) {
        if (args.left_vectors[k * args.rows] < 0) { /* v - 2 v is -v */
            add_multiple(args.left_vectors, args.rows, k, k, -2);
            add_multiple(args.right_vectors, args.columns, k, k, -2);
        }
    }
}
