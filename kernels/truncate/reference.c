/* Truncate by one-sided Jacobi rotations. Rotating two terms by the same angle on both sides leaves the
 * matrix as it was. So the right vectors are made orthonormal, and then the left ones are made orthogonal,
 * which keeps the right ones so. The lengths of the left vectors are then the singular values. */
#include <math.h>

#include "kernels/register.h"
#include "kernels/truncate/truncate.h"

#define NEGLIGIBLE 1e-15 /* as a share of a length */

enum {
    MOST_SWEEPS = 60
};

typedef struct {
    double *vectors;
    size_t length;
} side;

static double dot(side of, size_t j, size_t k)
{
    double sum = 0;
    for (size_t i = 0; i < of.length; i++) {
        sum += of.vectors[j * of.length + i] * of.vectors[k * of.length + i];
    }
    return sum;
}

static double length_of(side of, size_t k)
{
    return sqrt(dot(of, k, k));
}

static void rotate(side of, size_t j, size_t k, double cosine, double sine)
{
    double *first = of.vectors + j * of.length, *second = of.vectors + k * of.length;
    for (size_t i = 0; i < of.length; i++) {
        double was = first[i];
        first[i] = cosine * was - sine * second[i];
        second[i] = sine * was + cosine * second[i];
    }
}

/* Returns the length up to which a vector is only rounding. Rotations do not change it. */
static double noise_of(side of, size_t terms)
{
    double squares = 0;
    for (size_t k = 0; k < terms; k++) {
        squares += dot(of, k, k);
    }
    return NEGLIGIBLE * sqrt(squares);
}

/* Returns whether the two vectors needed a rotation. */
static bool make_pair_orthogonal(side of, side other, size_t j, size_t k, double noise)
{
    double first = length_of(of, j), second = length_of(of, k), product = dot(of, j, k);
    if (fmin(first, second) <= noise || fabs(product) <= NEGLIGIBLE * first * second) {
        return false;
    }
    double cotangent = (second - first) * (second + first) / (2 * product); /* of twice the angle */
    double tangent = copysign(1, cotangent) / (fabs(cotangent) + hypot(1, cotangent));
    double cosine = 1 / hypot(1, tangent);
    rotate(of, j, k, cosine, cosine * tangent);
    rotate(other, j, k, cosine, cosine * tangent);
    return true;
}

static void make_orthogonal(side of, side other, size_t terms)
{
    double noise = noise_of(of, terms);
    bool has_changed = true;
    for (size_t sweep = 0; has_changed && sweep < MOST_SWEEPS; sweep++) {
        has_changed = false;
        for (size_t j = 0; j < terms; j++) {
            for (size_t k = j + 1; k < terms; k++) {
                has_changed |= make_pair_orthogonal(of, other, j, k, noise);
            }
        }
    }
}

static void scale_into(double *to, side of, size_t k, double factor)
{
    for (size_t i = 0; i < of.length; i++) {
        to[i] = factor * of.vectors[k * of.length + i];
    }
}

/* Moves the length of each right vector to its left one, and drops the terms with no more than `noise`. */
static void normalise(side left, side right, size_t terms, double noise)
{
    for (size_t k = 0; k < terms; k++) {
        double length = length_of(right, k);
        scale_into(left.vectors + k * left.length, left, k, length > noise ? length : 0);
        scale_into(right.vectors + k * right.length, right, k, length > noise ? 1 / length : 0);
    }
}

FA_INLINE void truncate_by_rotations(const fa_launch *launch, fa_dtype type)
{
    (void)type;
    const fa_truncate_args *args = launch->truncate;
    side left = {args->left, args->rows}, right = {args->right, args->columns};
    normalise(left, right, args->terms, 0);
    make_orthogonal(right, left, args->terms);
    normalise(left, right, args->terms, 2 * noise_of(right, args->terms));
    make_orthogonal(left, right, args->terms);

    double *lengths = args->room;
    for (size_t k = 0; k < args->terms; k++) {
        lengths[k] = length_of(left, k);
    }
    for (size_t place = 0; place < fa_truncate_rank(args->terms, args->rows, args->columns); place++) {
        size_t longest = 0;
        for (size_t k = 1; k < args->terms; k++) {
            longest = lengths[k] > lengths[longest] ? k : longest;
        }
        double value = args->values[place] = lengths[longest];
        lengths[longest] = -1;
        if (place < args->kept) {
            scale_into(args->left_vectors + place * args->rows, left, longest, value > 0 ? 1 / value : 0);
            scale_into(args->right_vectors + place * args->columns, right, longest, 1);
        }
    }
}

FA_REGISTER_1(fa_truncate_reference, FA_OP_TRUNCATE, FA_TRUNCATE_PARAMS, FA_TRUNCATE_TYPES, REFERENCE, ANY,
              fa_create_plain, truncate_by_rotations);
