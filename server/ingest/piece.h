/* Reads a staged tensor a piece at a time, in the form that kernels take, wherever it lies. Several threads
 * may read a complete update at once, each with its own scratch memory. */
#pragma once

#include "server/ingest/update.h"

enum {
    FA_PIECE_VALUES = 1 << 15, /* a multiple of every block */
    FA_PIECE_SCRATCH = 2 * 8 * FA_PIECE_VALUES,
};

typedef struct {
    const void *keys, *values;
    uint64_t first;  /* the first value's place among the part's values */
    size_t count;    /* of values; for rows, of indices */
    size_t width;    /* values for each of `count`: 1 but for rows, where a long row takes several pieces */
    uint64_t column; /* rows: where in the row these values start */
    uint64_t stride; /* rows: the length of a whole row */
} fa_piece;

/* The piece that starts at value `first`: 0, or where an earlier piece ended, or for dense values, blocks and
 * sums any multiple of FA_PIECE_VALUES. It may point into `scratch`, which has FA_PIECE_SCRATCH bytes. */
bool fa_piece_read(const fa_staged_update *update, const fa_part *part, uint64_t first, void *scratch,
                   fa_piece *piece, fa_error *err);

/* Reads the values that the caller has named in `piece->first` and `piece->count`, with their scales but
 * without any indices. There are at most FA_PIECE_VALUES, and they start on a block's boundary or lie within
 * one block. With i4 they start at an even place. */
bool fa_piece_read_run(const fa_staged_update *update, const fa_part *part, void *scratch, fa_piece *piece,
                       fa_error *err);

/* Such a run of dense values, straight into `to`, which is aligned for them. */
bool fa_piece_copy(const fa_staged_update *update, const fa_part *part, const fa_piece *run, void *to,
                   fa_error *err);

static inline uint64_t fa_piece_end(const fa_piece *piece)
{
    return piece->first + piece->count * piece->width;
}

/* Keys `first` to `first + count`, at most FA_PIECE_VALUES of them. */
const void *fa_piece_read_keys(const fa_staged_update *update, const fa_part *part, uint64_t first,
                               size_t count, void *scratch, fa_error *err);
/* All the keys of a sum. */
bool fa_piece_read_totals(const fa_staged_update *update, const fa_part *part, fa_sum_keys *keys,
                          fa_error *err);
