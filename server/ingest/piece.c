#include "server/ingest/piece.h"

#include <string.h>

#include "core/checked.h"
#include "core/scalar.h"

const void *fa_piece_read_keys(const fa_staged_update *update, const fa_part *part, uint64_t first,
                               size_t count, void *scratch, fa_error *err)
{
    size_t size = fa_dtype_size(part->key_dtype);
    return fa_stage_view(&update->stage, part->offset + first * size, count * size, size, scratch, err);
}

bool fa_piece_read_totals(const fa_staged_update *update, const fa_part *part, fa_sum_keys *keys,
                          fa_error *err)
{
    const void *found = fa_piece_read_keys(update, part, 0, FA_SUM_KEYS, keys, err);
    if (found) {
        memmove(keys, found, sizeof *keys);
    }
    return found != NULL;
}

static fa_piece outline(const fa_part *part, uint64_t first)
{
    fa_piece piece = {.first = first, .width = 1, .stride = 1};
    if (part->layout == FA_ROWS) {
        piece.stride = part->value_count / part->key_count;
        piece.column = first % piece.stride;
        piece.width = fa_min(piece.stride - piece.column, FA_PIECE_VALUES);
    }
    uint64_t most = part->layout == FA_SUM ? FA_PIECE_SCRATCH / sizeof(fa_exact) : FA_PIECE_VALUES;
    piece.count = piece.width < piece.stride ? 1 : fa_min(part->value_count - first, most) / piece.width;
    return piece;
}

static const void *view_values(const fa_staged_update *update, const fa_part *part, uint64_t first,
                               size_t count, void *scratch, fa_error *err)
{
    return fa_stage_view(&update->stage, fa_part_value_offset(part, first),
                         fa_values_bytes(part->dtype, count),
                         fa_min(fa_dtype_size(part->dtype), sizeof(uint64_t)), scratch, err);
}

static bool fill(const fa_staged_update *update, const fa_part *part, bool reads_indices, void *scratch,
                 fa_piece *piece, fa_error *err)
{
    uint64_t first = piece->first;
    piece->values = view_values(update, part, first, piece->count * piece->width, scratch, err);
    if (!piece->values || !(part->layout == FA_BLOCKS || reads_indices)) {
        return piece->values != NULL;
    }
    void *key_scratch = (char *)scratch + FA_PIECE_SCRATCH / 2;
    if (part->layout == FA_BLOCKS) {
        piece->keys = fa_piece_read_keys(update, part, first / part->block,
                                         fa_divide_up(piece->count, part->block), key_scratch, err);
    } else {
        piece->keys = fa_piece_read_keys(update, part, first / piece->stride, piece->count, key_scratch, err);
    }
    return piece->keys != NULL;
}

bool fa_piece_read(const fa_staged_update *update, const fa_part *part, uint64_t first, void *scratch,
                   fa_piece *piece, fa_error *err)
{
    *piece = outline(part, first);
    return fill(update, part, fa_part_is_indexed(part), scratch, piece, err);
}

bool fa_piece_read_run(const fa_staged_update *update, const fa_part *part, void *scratch, fa_piece *piece,
                       fa_error *err)
{
    piece->width = piece->stride = 1;
    return fill(update, part, false, scratch, piece, err);
}

bool fa_piece_copy(const fa_staged_update *update, const fa_part *part, const fa_piece *run, void *to,
                   fa_error *err)
{
    const void *values = view_values(update, part, run->first, run->count, to, err);
    if (values && values != to) {
        memcpy(to, values, run->count * fa_dtype_size(part->dtype));
    }
    return values != NULL;
}
