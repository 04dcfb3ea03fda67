/* The engine folds every update as if it had trained on the round's model x, which has a share Wd in the mean
 * (S + Wd x) / W. For one that trained on version b, some of that share belongs to b instead: S += m b and
 * Wd -= m. With weight w, scale c and values u:
 *
 *                                 folded as         should be         m
 *     a parameter's delta         x + c u           the same          0
 *     a parameter's full values   x + c (u - x)     x + c (u - b)     -w c
 *     a statistic's delta         x + c u           b + c u           w
 *     a statistic's full values   x + c (u - x)     b + c (u - b)     w (1 - c)
 *
 * So a parameter's step is carried over to x, and a statistic stays the value that its client had. Under
 * --clip-norm that would let a client undo s versions by naming an old one, so its statistic goes only a part
 * g = 1 / (1 + s) of the way from x. Its scale is then g c, and m is w g or w (g - g c). Shares of
 * one version add up, so a batch reads each version once, and all of them go through the sums together. */
#include "server/aggregate/fold/rebase.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"

enum {
    WORTH_SHARING = 4 /* pieces */
};

struct fa_rebaser {
    fa_aggregate *aggregate;
    fa_team *team;
    bool is_clipped;
    const fa_version *bases[FA_MAX_BATCH];
    size_t base_count;
    size_t tensor;                 /* at hand */
    double shares[][FA_MAX_BATCH]; /* by tensor, then by base; all 0 between batches */
};

uint64_t fa_rebaser_bytes(const fa_schema *schema)
{
    return sizeof(fa_rebaser) + schema->count * FA_MAX_BATCH * sizeof(double);
}

fa_rebaser *fa_rebaser_create(fa_aggregate *aggregate, bool is_clipped, fa_team *team, fa_error *err)
{
    fa_rebaser *rebaser = calloc(1, fa_rebaser_bytes(aggregate->schema));
    if (!rebaser) {
        fa_fail_memory(err);
        return NULL;
    }
    rebaser->aggregate = aggregate;
    rebaser->team = team;
    rebaser->is_clipped = is_clipped;
    return rebaser;
}

void fa_rebaser_free(fa_rebaser *rebaser)
{
    free(rebaser);
}

static double share_of(const fa_rebaser *rebaser, const fa_staged_update *update, const fa_part *part)
{
    if (!fa_part_needs_base(part)) {
        return 0;
    }
    const fa_term *term = &update->terms[part->entry->purpose];
    if (part->entry->purpose == FA_PARAMETER) {
        return -term->weight * term->scale;
    }
    double reach = rebaser->is_clipped ? fa_clipped_statistic_share(&update->meta) : 1;
    return term->weight * (part->is_delta ? reach : reach - term->scale);
}

static void gather(fa_rebaser *rebaser, const fa_staged_update *update)
{
    size_t base = 0;
    while (base < rebaser->base_count && rebaser->bases[base]->number != update->base->number) {
        base++;
    }
    if (base == rebaser->base_count) {
        rebaser->bases[rebaser->base_count++] = update->base;
    }
    for (const fa_part *part = update->parts; part < update->parts + update->part_count; part++) {
        rebaser->shares[part->entry - update->schema->entries][base] += share_of(rebaser, update, part);
    }
}

static bool rebase_piece(void *context, size_t index, void *scratch, fa_error *err)
{
    const fa_rebaser *rebaser = context;
    const fa_aggregate *aggregate = rebaser->aggregate;
    const fa_entry *entry = &aggregate->schema->entries[rebaser->tensor];
    const double *shares = rebaser->shares[rebaser->tensor];
    uint64_t first = (uint64_t)index * FA_PIECE_VALUES;
    fa_fold_args fold = {.count = fa_min(entry->elements - first, FA_PIECE_VALUES),
                         .overwrite = !aggregate->tensors[rebaser->tensor].has_sum,
                         .sum = fa_aggregate_sum(aggregate, entry, first)};
    for (size_t k = 0; k < rebaser->base_count; k++) {
        if (shares[k] == 0) {
            continue;
        }
        const fa_version *base = rebaser->bases[k];
        void *values = (char *)scratch + fold.batch * FA_PIECE_SCRATCH;
        if (!fa_version_read(base, entry, first, fold.count, values, err)) {
            return fa_fail_within(err, "version %" PRIu64, base->number);
        }
        fold.values[fold.batch] = values;
        fold.weights[fold.batch++] = shares[k];
    }
    void *workspace = (char *)scratch + FA_MAX_BATCH * FA_PIECE_SCRATCH;
    entry->fold->launch(&(fa_launch){.fold = fold, .workspace = workspace});
    return true;
}

static bool rebase_tensor(fa_rebaser *rebaser, size_t tensor, fa_error *err)
{
    double moved = 0; /* a tensor's shares all have one sign */
    for (size_t k = 0; k < rebaser->base_count; k++) {
        moved += rebaser->shares[tensor][k];
    }
    if (moved == 0) {
        return true;
    }
    rebaser->tensor = tensor;
    size_t pieces = fa_divide_up(rebaser->aggregate->schema->entries[tensor].elements, FA_PIECE_VALUES);
    bool ok = fa_team_run(rebaser->team, rebase_piece, rebaser, pieces, pieces >= WORTH_SHARING, err);
    fa_tensor_sum *sum = &rebaser->aggregate->tensors[tensor];
    sum->totals.delta_weight -= moved;
    sum->has_sum = true;
    memset(rebaser->shares[tensor], 0, sizeof rebaser->shares[tensor]);
    return ok;
}

bool fa_rebase(fa_rebaser *rebaser, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    rebaser->base_count = 0;
    for (size_t k = 0; k < count; k++) {
        if (batch[k]->base) {
            gather(rebaser, batch[k]);
        }
    }
    bool ok = true;
    for (size_t i = 0; ok && rebaser->base_count > 0 && i < rebaser->aggregate->schema->count; i++) {
        ok = rebase_tensor(rebaser, i, err);
    }
    return ok;
}
