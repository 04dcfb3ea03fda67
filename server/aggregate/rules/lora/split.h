/* Turns a truncated SVD into two factors from which training goes on well.
 *
 * One factor, the basis, gets orthogonal vectors that are as long as the model's were, and the other gets the
 * singular values. That is how LoRA begins, so a learning rate keeps its meaning, and a weak direction learns
 * as fast as a strong one. A direction that is zero in both factors would never get a gradient again, so the
 * basis has no zero vector. Any thread may call this, on arrays that the caller owns. */
#pragma once

#include <stddef.h>

/* Vectors that lie back to back. */
typedef struct {
    double *values;
    size_t length;
} fa_vectors;

typedef struct {
    size_t rank;  /* of the model: the number of vectors on each side */
    size_t found; /* at least 1: so many hold singular vectors, and the rest is overwritten */
    const double *singular_values; /* of those */
    fa_vectors basis, other;
    const double *previous; /* the basis that the round trained on */
} fa_lora_split;

void fa_lora_split_run(const fa_lora_split *split);
