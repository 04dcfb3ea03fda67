#include "kernels/fedavg/sweep.h"

#include "core/checked.h"
#include "kernels/simd/vector.h"

enum {
    /* Entries. When whole stretches are fetched, this one and the next must both stay in the cache. */
    SHORT_TURN = 128,
    SEARCH_STEP = 16,
};

/* One turn for each update, over the same stretch of the sum. */
typedef struct {
    size_t counts[FA_MAX_SWEEP];
    size_t total;
    uint64_t last; /* the stretch's last index */
} turns;

static uint64_t index_at(const fa_entries *entries, size_t at)
{
    return (uint64_t)fa_index_load(entries->index_dtype, entries->indices, at);
}

/* The lowest index that any update has at that position, or at its end if that is nearer. It is UINT64_MAX if
 * there are no entries. */
static uint64_t lowest_at(const fa_sparse_sweep *sweep, size_t position)
{
    uint64_t lowest = UINT64_MAX;
    for (const fa_entries *entries = sweep->batch; entries < sweep->batch + sweep->count; entries++) {
        if (entries->count > 0) {
            lowest = fa_min(lowest, index_at(entries, fa_min(entries->count - 1, position)));
        }
    }
    return lowest;
}

/* How many of the first `most` indices are at most `last`. Updates tend to be equally dense, so the answer is
 * usually near the far end, and stepping back from there beats a binary search. */
static size_t count_within(const fa_entries *entries, size_t most, uint64_t last)
{
    while (most >= SEARCH_STEP && index_at(entries, most - SEARCH_STEP) > last) {
        most -= SEARCH_STEP;
    }
    while (most > 0 && index_at(entries, most - 1) > last) {
        most--;
    }
    return most;
}

static turns plan_turns(const fa_sparse_sweep *sweep, size_t length, uint64_t limit)
{
    turns plan = {.last = fa_min(lowest_at(sweep, length - 1), limit)};
    for (size_t k = 0; k < sweep->count; k++) {
        plan.counts[k] = count_within(&sweep->batch[k], fa_min(sweep->batch[k].count, length), plan.last);
        plan.total += plan.counts[k];
    }
    return plan;
}

static void take_turn(fa_entries *entries, size_t count, fa_launch *launch)
{
    size_t index_size = fa_element_size(entries->index_dtype);
    size_t value_size = fa_element_size(entries->value_dtype);
    fa_fold_args *args = &launch->fold;
    if (args->upcoming) { /* so many short streams are more than the CPU follows by itself */
        fa_prefetch(entries->indices, 2 * SHORT_TURN * index_size, count * index_size);
        fa_prefetch(entries->values, SHORT_TURN * value_size, count * value_size);
    }
    args->count = count;
    args->values[0] = entries->values;
    args->keys[0] = entries->indices;
    args->weights[0] = entries->weight;
    entries->kernel->launch(launch);
    if (args->upcoming) {
        args->upcoming += count * args->upcoming_step;
    }
    entries->indices += count * index_size;
    entries->values += count * value_size;
    entries->count -= count;
}

/* Folds one stretch, from index `first` to `limit` at most. Returns whether an update ran out of entries. */
static bool take_turns(fa_sparse_sweep *sweep, uint64_t first, uint64_t limit)
{
    fa_launch launch = {.fold = {.batch = 1, .width = 1, .stride = 1, .sum = sweep->sum},
                        .workspace = sweep->workspace};
    size_t size = fa_element_size(sweep->sum_dtype);
    turns plan = plan_turns(sweep, SHORT_TURN, limit);
    uint64_t bytes_per_entry = fa_divide_up((plan.last + 1 - first) * size, plan.total);
    if (bytes_per_entry <= FA_CACHE_LINE) {
        launch.fold.upcoming = sweep->sum + (plan.last + 1) * size;
        launch.fold.upcoming_step = bytes_per_entry;
    } else {
        plan = plan_turns(sweep, FA_SWEEP_TURN, limit);
    }
    bool ran_out = false;
    for (size_t k = 0; k < sweep->count; k++) {
        if (plan.counts[k] > 0) {
            take_turn(&sweep->batch[k], plan.counts[k], &launch);
            ran_out |= sweep->batch[k].count == 0;
        }
    }
    return ran_out;
}

bool fa_sparse_sweep_advance(fa_sparse_sweep *sweep)
{
    uint64_t first = lowest_at(sweep, 0);
    if (first == UINT64_MAX) {
        return false;
    }
    uint64_t limit = sweep->span > 0 ? first + sweep->span - 1 : UINT64_MAX;
    while (first <= limit && !take_turns(sweep, first, limit)) {
        first = lowest_at(sweep, 0);
    }
    return true;
}
