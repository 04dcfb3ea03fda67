/* Chooses which entries or rows of a dense float tensor are worth sending. A selection borrows the tensor.
 * Any thread may make one. */
#pragma once

#include "fedagg/tensor.h"

typedef struct {
    const uint8_t *values;
    size_t width;       /* of a value */
    uint64_t row_width; /* values for each index */
    uint64_t count;     /* of indices that fa_selection_next gives */

    uint64_t threshold; /* larger magnitudes are in */
    uint64_t ties;      /* and so are this many more that equal it */
    uint64_t next;
} fa_selection;

/* At most `most` entries, of the largest magnitudes, and no zero. A NaN is larger than any. */
fa_selection fa_select_entries(const fa_tensor *dense, uint64_t most);
/* The rows that are not all zero. The tensor has at least one axis. */
fa_selection fa_select_rows(const fa_tensor *dense);

/* The indices in order. Call it at most `count` times. */
uint64_t fa_selection_next(fa_selection *selection);
