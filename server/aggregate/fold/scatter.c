#include "server/aggregate/fold/scatter.h"

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/element.h"
#include "server/aggregate/fold/regroup.h"

enum {
    SWEEP_SCRATCH = FA_SCATTER_SCRATCH / FA_MAX_SWEEP, /* for each part: its values, and then its indices */
    SWEEP_ENTRIES = SWEEP_SCRATCH / 2 / sizeof(uint64_t),
};

_Static_assert((size_t)FA_REGROUP_SCRATCH <= FA_SCATTER_SCRATCH, "regrouping uses the same scratch memory");

/* ---- One part alone */

typedef struct {
    const fa_scatter *scatter;
    const fa_part *part;
    double weight;
    bool is_paged;
} lone_part;

static uint64_t slice_of_entry(const fa_part *part, const fa_piece *piece, size_t entry)
{
    uint64_t index = (uint64_t)fa_index_load(part->key_dtype, piece->keys, entry);
    return index * piece->stride * fa_element_size(part->entry->fold_dtype) / FA_PAGER_SLICE;
}

/* Returns the end of the run of entries that begin in the same slice of the sums as entry `first`. */
static size_t end_of_run(const fa_part *part, const fa_piece *piece, size_t first)
{
    uint64_t slice = slice_of_entry(part, piece, first);
    size_t end = first + 1;
    while (end < piece->count && slice_of_entry(part, piece, end) == slice) {
        end++;
    }
    return end;
}

static void fold_piece(void *context, const fa_piece *piece)
{
    const lone_part *self = context;
    const fa_part *part = self->part;
    for (size_t first = 0, end; first < piece->count; first = end) {
        end = self->is_paged ? end_of_run(part, piece, first) : piece->count;
        fa_fold_args args = {
            .count = end - first,
            .batch = 1,
            .values = {fa_input_at(part->dtype, piece->values, first * piece->width)},
            .keys = {fa_input_at(part->key_dtype, piece->keys, first)},
            .weights = {self->weight},
            .width = piece->width,
            .stride = piece->stride,
            .sum = fa_output_at(part->entry->fold_dtype, self->scatter->sum, piece->column),
        };
        part->fold->launch(&(fa_launch){.fold = args, .workspace = self->scatter->workspace});
        fa_pager_trim();
    }
}

static bool scatter_alone(const fa_scatter *scatter, size_t k, fa_error *err)
{
    const fa_staged_update *update = scatter->updates[k];
    const fa_part *part = scatter->parts[k];
    lone_part self = {scatter, part, fa_part_factor(update, part), fa_pager_is_paged(scatter->sum)};
    if (self.is_paged && part->layout == FA_SPARSE && part->unsorted) {
        return fa_regroup(update, part, scatter->scratch, fold_piece, &self, err);
    }
    fa_piece piece;
    for (uint64_t first = 0; first < part->value_count; first = fa_piece_end(&piece)) {
        if (!fa_piece_read(update, part, first, scatter->scratch, &piece, err)) {
            return false;
        }
        fold_piece(&self, &piece);
    }
    return true;
}

/* ---- Several parts in one sweep */

/* Reads part k's entries from `*next` on, and moves that past them. */
static bool read_entries(const fa_scatter *scatter, size_t k, uint64_t *next, fa_entries *entries,
                         fa_error *err)
{
    const fa_staged_update *update = scatter->updates[k];
    const fa_part *part = scatter->parts[k];
    char *scratch = scatter->scratch + k * SWEEP_SCRATCH;
    fa_piece piece = {.first = *next, .count = fa_min(part->value_count - *next, SWEEP_ENTRIES)};
    if (!fa_piece_read_run(update, part, scratch, &piece, err)) {
        return false;
    }
    *next += piece.count;
    *entries = (fa_entries){
        .kernel = part->fold,
        .index_dtype = part->key_dtype,
        .value_dtype = part->dtype,
        .indices =
            fa_piece_read_keys(update, part, piece.first, piece.count, scratch + SWEEP_SCRATCH / 2, err),
        .values = piece.values,
        .count = piece.count,
        .weight = fa_part_factor(update, part),
    };
    return entries->indices != NULL;
}

static bool sweep_together(const fa_scatter *scatter, size_t first, size_t end, fa_error *err)
{
    fa_dtype dtype = scatter->parts[first]->entry->fold_dtype;
    fa_sparse_sweep sweep = {.count = end - first,
                             .sum = scatter->sum,
                             .sum_dtype = dtype,
                             .span =
                                 fa_pager_is_paged(scatter->sum) ? FA_PAGER_SLICE / fa_dtype_size(dtype) : 0,
                             .workspace = scatter->workspace};
    uint64_t next[FA_MAX_SWEEP] = {0};
    do {
        fa_pager_trim();
        for (size_t k = first; k < end; k++) {
            fa_entries *entries = &sweep.batch[k - first];
            if (entries->count == 0 && next[k] < scatter->parts[k]->value_count &&
                !read_entries(scatter, k, &next[k], entries, err)) {
                return false;
            }
        }
    } while (fa_sparse_sweep_advance(&sweep));
    return true;
}

/* A few entries stay in the cache anyway, and are not worth cutting into turns. */
static bool gains_by_sweep(const fa_part *part)
{
    return part->layout == FA_SPARSE && !part->unsorted && part->value_count > FA_SWEEP_TURN;
}

bool fa_scatter_sweeps(const fa_staged_update *update)
{
    for (size_t i = 0; i < update->part_count; i++) {
        if (gains_by_sweep(&update->parts[i])) {
            return true;
        }
    }
    return false;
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
