#include "server/aggregate/fold/scatter.h"

#include "kernels/fedavg/sweep.h"

static bool scatter_alone(const fa_scatter *scatter, size_t k, fa_error *err)
{
    const fa_part *part = scatter->parts[k];
    fa_piece piece;
    for (uint64_t first = 0; first < part->value_count; first = fa_piece_end(&piece)) {
        if (!fa_piece_read(scatter->updates[k], part, first, scatter->scratch, &piece, err)) {
            return false;
        }
        fa_fold_args args = {.count = piece.count,
                             .batch = 1,
                             .values = {piece.values},
                             .keys = {piece.keys},
                             .weights = {fa_part_factor(scatter->updates[k], part)},
                             .width = piece.width,
                             .stride = piece.stride,
                             .sum = scatter->sum + piece.column * fa_dtype_size(part->entry->fold_dtype)};
        part->fold->launch(&(fa_launch){.fold = args, .workspace = scatter->workspace});
    }
    return true;
}

/* Reads part k's piece that starts at `*next`, and moves that on. */
static bool read_entries(const fa_scatter *scatter, size_t k, uint64_t *next, fa_entries *entries,
                         fa_error *err)
{
    const fa_part *part = scatter->parts[k];
    fa_piece piece;
    if (!fa_piece_read(scatter->updates[k], part, *next, scatter->scratch + k * FA_PIECE_SCRATCH, &piece,
                       err)) {
        return false;
    }
    *next = fa_piece_end(&piece);
    *entries = (fa_entries){.kernel = part->fold,
                            .index_dtype = part->key_dtype,
                            .value_dtype = part->dtype,
                            .indices = piece.keys,
                            .values = piece.values,
                            .count = piece.count,
                            .weight = fa_part_factor(scatter->updates[k], part)};
    return true;
}

static bool sweep_together(const fa_scatter *scatter, size_t first, size_t end, fa_error *err)
{
    fa_entries at_hand[FA_MAX_BATCH] = {0};
    uint64_t next[FA_MAX_BATCH] = {0};
    do {
        for (size_t k = first; k < end; k++) {
            if (at_hand[k].count == 0 && next[k] < scatter->parts[k]->value_count &&
                !read_entries(scatter, k, &next[k], &at_hand[k], err)) {
                return false;
            }
        }
    } while (fa_entries_sweep(at_hand + first, end - first, scatter->sum, scatter->workspace));
    return true;
}

/* A few entries stay in the cache anyway, and are not worth cutting into turns. */
static bool gains_by_sweep(const fa_part *part)
{
    return part->layout == FA_SPARSE && !part->unsorted && part->value_count > FA_SWEEP_TURN;
}

bool fa_scatter_run(const fa_scatter *scatter, fa_error *err)
{
    bool ok = true;
    for (size_t first = 0, end; ok && first < scatter->count; first = end) {
        end = first + 1;
        while (end < scatter->count && gains_by_sweep(scatter->parts[first]) &&
               gains_by_sweep(scatter->parts[end])) {
            end++;
        }
        ok = end - first > 1 ? sweep_together(scatter, first, end, err) : scatter_alone(scatter, first, err);
    }
    return ok;
}
