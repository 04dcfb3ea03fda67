#include "kernels/fedavg/sweep.h"

#include "core/checked.h"
#include "kernels/element.h"

static uint64_t index_at(const fa_entries *entries, size_t at)
{
    return (uint64_t)fa_index_load(entries->index_dtype, entries->indices, at);
}

/* The furthest index that all can reach in one turn, or UINT64_MAX if there are no entries. */
static uint64_t common_reach(const fa_entries *batch, size_t count)
{
    uint64_t reach = UINT64_MAX;
    for (const fa_entries *entries = batch; entries < batch + count; entries++) {
        if (entries->count > 0) {
            reach = fa_min(reach, index_at(entries, fa_min(entries->count, FA_SWEEP_TURN) - 1));
        }
    }
    return reach;
}

/* It searches from the far end, so the update that set the reach takes a whole turn whatever its order. */
static size_t count_within(const fa_entries *entries, uint64_t reach)
{
    size_t low = 0;
    size_t high = fa_min(entries->count, FA_SWEEP_TURN);
    for (size_t probe = high - 1; low < high; probe = (low + high) / 2) {
        if (index_at(entries, probe) <= reach) {
            low = probe + 1;
        } else {
            high = probe;
        }
    }
    return low;
}

static void take_turn(fa_entries *entries, size_t count, void *sum, void *workspace)
{
    fa_fold_args args = {.count = count,
                         .batch = 1,
                         .values = {entries->values},
                         .keys = {entries->indices},
                         .weights = {entries->weight},
                         .width = 1,
                         .stride = 1,
                         .sum = sum};
    entries->kernel->launch(&(fa_launch){.fold = args, .workspace = workspace});
    entries->indices += count * fa_element_size(entries->index_dtype);
    entries->values += count * fa_element_size(entries->value_dtype);
    entries->count -= count;
}

bool fa_entries_sweep(fa_entries *batch, size_t count, void *sum, void *workspace)
{
    for (bool ran_out = false; !ran_out;) {
        uint64_t reach = common_reach(batch, count);
        if (reach == UINT64_MAX) {
            return false;
        }
        for (fa_entries *entries = batch; entries < batch + count; entries++) {
            size_t within = count_within(entries, reach);
            if (within > 0) {
                take_turn(entries, within, sum, workspace);
                ran_out |= entries->count == 0;
            }
        }
    }
    return true;
}
