#include "server/aggregate/rules/lora/split.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define ROUNDING 1e-12 /* a singular value below this share of the largest counts as 0 */
#define LEAST_NEW 1e-3 /* a vector with less than this share of its length outside a span is within it */
#define SHORTEST 1e-30 /* a basis with shorter vectors counts as zero */

static double *vector_at(fa_vectors vectors, size_t k)
{
    return vectors.values + k * vectors.length;
}

static double dot(const double *left, const double *right, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += left[i] * right[i];
    }
    return sum;
}

static void scale(fa_vectors vectors, size_t k, double factor)
{
    double *vector = vector_at(vectors, k);
    for (size_t i = 0; i < vectors.length; i++) {
        vector[i] *= factor;
    }
}

/* Makes vector k orthonormal to the earlier ones. Returns false if too little of it is left for that. */
static bool orthonormalise(fa_vectors basis, size_t k)
{
    double *vector = vector_at(basis, k);
    double before = sqrt(dot(vector, vector, basis.length));
    for (size_t j = 0; j < k; j++) {
        const double *earlier = vector_at(basis, j);
        double along = dot(vector, earlier, basis.length);
        for (size_t i = 0; i < basis.length; i++) {
            vector[i] -= along * earlier[i];
        }
    }
    double after = sqrt(dot(vector, vector, basis.length));
    scale(basis, k, after > SHORTEST ? 1 / after : 0);
    return after > fmax(LEAST_NEW * before, SHORTEST);
}

/* Returns the axis that lies furthest outside the span of the first `count` vectors. */
static size_t least_covered_axis(fa_vectors basis, size_t count)
{
    size_t axis = 0;
    double least = INFINITY;
    for (size_t i = 0; i < basis.length; i++) {
        double covered = 0;
        for (size_t j = 0; j < count; j++) {
            covered += vector_at(basis, j)[i] * vector_at(basis, j)[i];
        }
        axis = covered < least ? i : axis;
        least = fmin(covered, least);
    }
    return axis;
}

/* Fills in a direction that the mean does not have, with what is new in the model's own vector if possible.
 */
static void complete(fa_vectors basis, size_t k, const double *previous)
{
    double *vector = vector_at(basis, k);
    size_t bytes = basis.length * sizeof *vector;
    if (k >= basis.length) { /* no more vectors can be orthogonal */
        memcpy(vector, vector_at(basis, k - basis.length), bytes);
        return;
    }
    memcpy(vector, previous + k * basis.length, bytes);
    if (!orthonormalise(basis, k)) {
        memset(vector, 0, bytes);
        vector[least_covered_axis(basis, k)] = 1;
        orthonormalise(basis, k);
    }
}

static double sign_of_largest(const double *vector, size_t length)
{
    double largest = 0;
    for (size_t i = 0; i < length; i++) {
        largest = fabs(vector[i]) > fabs(largest) ? vector[i] : largest;
    }
    return copysign(1, largest);
}

void fa_lora_split_run(const fa_lora_split *split)
{
    fa_vectors basis = split->basis, other = split->other;
    const double *values = split->singular_values;
    size_t real = 0;
    while (real < split->found && values[real] > ROUNDING * values[0]) {
        real++;
    }
    for (size_t k = real; k < split->rank; k++) {
        complete(basis, k, split->previous);
        memset(vector_at(other, k), 0, other.length * sizeof(double));
    }

    double length =
        sqrt(dot(split->previous, split->previous, split->rank * basis.length) / (double)split->rank);
    length = length > SHORTEST ? length : 1;
    for (size_t k = 0; k < split->rank; k++) {
        double sign = sign_of_largest(vector_at(basis, k), basis.length);
        scale(basis, k, sign * length);
        if (k < real) {
            scale(other, k, sign * values[k] / length);
        }
    }
}
