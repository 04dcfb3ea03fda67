/* Samples: seeded inputs for an op, small for the self-test and large for the benchmark. The caller owns a
 * sample and its arrays, and uses it on one thread. */
#pragma once

#include "fedagg/kernel.h"

enum {
    FA_SAMPLE_MAX_UPDATES = 64
};

/* Each op uses what applies to it. Every size but `elements` is at least 1. */
typedef struct {
    uint64_t seed;
    size_t elements;       /* in the tensor */
    size_t updates, batch; /* in all, and in one launch */
    size_t piece;          /* values in one launch; a multiple of `block` */
    size_t sparsity;       /* one index or row in this many is sent */
    size_t width;          /* of a row */
    size_t block;
    size_t sweep;       /* updates in one sweep, if their indices ascend */
    bool ascending;     /* indices are in order, not shuffled */
    bool fresh;         /* the result does not depend on what the output held */
    bool whole_weights; /* as numbers of samples are */
    bool awkward;       /* with the values that are hard to get right, which are not typical for speed */
} fa_sample_plan;

/* `rows` arrays of `count` elements, back to back. */
typedef struct {
    fa_dtype dtype;
    size_t rows, count;
    unsigned char *data;
} fa_array;

typedef struct {
    fa_params params;
    fa_sample_plan plan;
    uint64_t random;
    void *workspace;

    fa_array values, keys, output;
    double weights[FA_SAMPLE_MAX_UPDATES];
    fa_totals totals;

    double tolerance;      /* how far a right output may be from the reference's; 0 asks for the same bits */
    uint64_t input_bytes;  /* what one evaluation reads as its input */
    uint64_t output_bytes; /* what it reads and writes of its output */
} fa_sample;

/* The same arguments give the same sample. It must be freed even if this fails. */
bool fa_sample_create(fa_sample *sample, const char *op, const fa_params *params, const fa_sample_plan *plan,
                      fa_error *err);
void fa_sample_free(fa_sample *sample);

/* The rest is for the ops' make_sample. */

uint64_t fa_sample_random(fa_sample *sample);
double fa_sample_uniform(fa_sample *sample); /* from -1 to 1 */

/* Every bit is set, so a float that no kernel has written is NaN. Its end is followed by guard bytes. */
bool fa_array_create(fa_array *array, fa_dtype dtype, size_t rows, size_t count, fa_error *err);
size_t fa_array_bytes(const fa_array *array);
void *fa_array_at(const fa_array *array, size_t row, size_t index);
bool fa_array_guard_intact(const fa_array *array);

/* Sets every element to what `draw` stores. A long array repeats itself, which is much quicker to make. */
void fa_array_fill(fa_array *array, fa_sample *sample,
                   void (*draw)(fa_sample *sample, fa_dtype dtype, void *element));
/* A `draw`: floats from -1 to 1, integers over their whole range, and whole numbers for FA_EXACT. */
void fa_sample_draw(fa_sample *sample, fa_dtype dtype, void *element);

/* An element of an integer type, or an FA_EXACT that is a whole number. */
__int128_t fa_whole_load(fa_dtype dtype, const void *element);
void fa_whole_store(fa_dtype dtype, void *element, __int128_t value);
