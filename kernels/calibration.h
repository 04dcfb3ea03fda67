/* A calibration records how BLAS compares with SIMD on one kind of machine, for `auto` to choose by.
 *
 * `fedagg kernels --calibrate` measures it (kernels/trial.h) and saves it in the user's cache directory. A
 * start only reads it, so timing noise cannot change the choice. The file is named after the CPU and the
 * versions of fedagg and OpenBLAS, so a file from any other combination is never found. A calibration is a
 * plain value. Any thread may call these functions. */
#pragma once

#include "core/fs.h"
#include "core/names.h"

enum {
    FA_MAX_COMPARISONS = 16
};

typedef struct {
    fa_name kernel;
    unsigned blas_percent; /* BLAS's time, where SIMD's is 100 */
} fa_comparison;

typedef struct {
    fa_comparison comparisons[FA_MAX_COMPARISONS];
    size_t count;
} fa_calibration;

/* The file for this machine, which need not exist. The path is empty if the user has no cache directory. */
fa_path fa_calibration_path(void);

/* A file that is missing or damaged gives an empty calibration, since only speed depends on it. */
fa_calibration fa_calibration_load(const char *path);

typedef struct {
    char text[FA_MAX_COMPARISONS * (sizeof(fa_name) + 16)];
} fa_calibration_text;

/* What fa_calibration_load reads, without the last newline. */
fa_calibration_text fa_calibration_format(const fa_calibration *calibration);

/* Returns NULL if the kernel of that name was not measured. */
const fa_comparison *fa_calibration_find(const fa_calibration *calibration, const char *kernel);
