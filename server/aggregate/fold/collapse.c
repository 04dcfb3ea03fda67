/* A plain sum takes a third of a binned one's room, so element i lands on element i / 3. Threads therefore
 * work in waves, each ending three times as far on as the last: a wave overwrites only what earlier ones have
 * read. The first is one task, which reads each element before it writes it. */
#include "server/aggregate/fold/collapse.h"

#include "kernels/binned/binned.h"
#include "kernels/collapse/collapse.h"

enum {
    TASK_ELEMENTS = 1 << 16,
    SHRINKAGE = sizeof(fa_binned) / sizeof(double),
};

typedef struct {
    const fa_kernel *kernel;
    void *sums;
    uint64_t first, end;
} wave;

static bool collapse_range(void *context, size_t index, void *scratch, fa_error *err)
{
    (void)err;
    const wave *self = context;
    uint64_t first = self->first + index * TASK_ELEMENTS;
    fa_collapse_args args = {fa_min(self->end - first, TASK_ELEMENTS), (const fa_binned *)self->sums + first,
                             (double *)self->sums + first};
    self->kernel->launch(&(fa_launch){.collapse = &args, .workspace = scratch});
    return true;
}

static void collapse_sums(const fa_aggregate *aggregate, const fa_entry *entry, fa_team *team)
{
    wave next = {entry->collapse, fa_aggregate_sum(aggregate, entry, 0)};
    while (next.end < entry->elements) {
        next.first = next.end;
        next.end = fa_min(fa_max(SHRINKAGE * next.first, TASK_ELEMENTS), entry->elements);
        size_t tasks = fa_divide_up(next.end - next.first, TASK_ELEMENTS);
        fa_error never;
        fa_team_run(team, collapse_range, &next, tasks, tasks > 1, &never);
    }
}

void fa_aggregate_collapse_totals(fa_aggregate *aggregate)
{
    for (size_t i = 0; fa_aggregate_is_binned(aggregate) && i < aggregate->schema->count; i++) {
        fa_totals *totals = &aggregate->tensors[i].totals;
        if (totals->count > 0) {
            totals->weight = fa_binned_value(aggregate->weights[i].weight);
            totals->delta_weight = fa_binned_value(aggregate->weights[i].delta_weight);
        }
    }
}

void fa_aggregate_collapse(fa_aggregate *aggregate, fa_team *team)
{
    if (!fa_aggregate_is_binned(aggregate)) {
        return;
    }
    fa_aggregate_collapse_totals(aggregate);
    for (size_t i = 0; i < aggregate->schema->count; i++) {
        const fa_entry *entry = &aggregate->schema->entries[i];
        if (aggregate->tensors[i].has_sum && entry->collapse) {
            collapse_sums(aggregate, entry, team);
        }
    }
    aggregate->collapsed = true;
}
