/* Groups the entries of a sparse tensor by where they fall in its sums, in fixed scratch memory. Paged sums
 * need this when the indices are not sorted, since each entry would otherwise cost a page fault. An update
 * names no index twice, so the order of its entries does not change the result. Any thread may call it, with
 * its own scratch memory. */
#pragma once

#include "server/ingest/piece.h"

enum {
    FA_REGROUP_SCRATCH = 8 * FA_PIECE_SCRATCH
};

typedef void fa_regroup_take(void *context, const fa_piece *entries);

/* Gives each entry to `take` once, in pieces that go along the sums from one slice to the next. A piece lies
 * in `scratch`, which has FA_REGROUP_SCRATCH bytes. Fails only if a staged file cannot be read. */
bool fa_regroup(const fa_staged_update *update, const fa_part *part, void *scratch, fa_regroup_take *take,
                void *context, fa_error *err);
