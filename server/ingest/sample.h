/* The values from which an update's norm is estimated: a sixty-fourth of a large tensor.
 *
 * Each tensor is cut into ranges, each range into strata, and one short stretch of each stratum is read. One
 * long stretch would not do: the first rows of a layer can be nothing like the rest. The stretches are the
 * same for all updates, so that their estimates err alike and can be compared.
 *
 * From a file that is not in the page cache, each stretch would cost a disk access. So the disk worker that
 * writes such a payload also copies the stretches to a small cached file. That copy is never synced, and the
 * payload serves wherever it is missing. Once the payload is complete, any thread may read. */
#pragma once

#include "server/ingest/piece.h"

enum {
    FA_SAMPLE_RANGE = 8 * FA_PIECE_VALUES,
    FA_SAMPLE_STRATA = 16,
    FA_SAMPLE_STRETCH = 256, /* a power of two, so it is whole blocks or lies within one */
    FA_SAMPLE_VALUES = FA_SAMPLE_STRATA * FA_SAMPLE_STRETCH, /* a range of no more is read whole */
};

typedef struct {
    uint64_t first; /* among the part's values */
    size_t count;   /* 0 if the range has no such stretch */
    double factor;  /* how many values each of these stands for */
} fa_stretch;

/* Stretch `index` of the range that starts at value `range`. */
fa_stretch fa_sample_stretch(const fa_staged_update *update, const fa_part *part, uint64_t range,
                             size_t index);
/* As fa_piece_read_run, for such a stretch. */
bool fa_sample_read(const fa_staged_update *update, const fa_part *part, uint64_t range, size_t index,
                    void *scratch, fa_piece *piece, fa_error *err);

/* Copies the sample from the bytes that the stage is about to write. If that fails, there is no copy. */
void fa_sample_copy_planned(fa_staged_update *update);
