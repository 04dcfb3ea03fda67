#include "server/fold/merge.h"

#include <string.h>

#include "kernels/binned/binned.h"
#include "kernels/merge/merge.h"
#include "kernels/totals.h"

static bool check_tensor(const fa_aggregate *into, const fa_aggregate *other, size_t i, fa_error *err)
{
    const fa_entry *ours = &into->schema->entries[i];
    const fa_entry *theirs = &other->schema->entries[i];
    if (ours->fold_dtype != theirs->fold_dtype || ours->frozen != theirs->frozen) {
        return fa_fail(err, FA_INVALID, "tensor '%s' is not summed in the same way in both",
                       ours->tensor->name);
    }
    return into->tensors[i].totals.count + other->tensors[i].totals.count <= FA_MAX_ROUND_CLIENTS ||
           fa_fail(err, FA_INVALID, "tensor '%s' would have more updates than a round can",
                   ours->tensor->name);
}

static bool check(const fa_aggregate *into, const fa_aggregate *other, fa_error *err)
{
    if (memcmp(&into->schema->header_digest, &other->schema->header_digest, sizeof(fa_digest)) != 0) {
        return fa_fail(err, FA_INVALID, "they are of different models");
    }
    if (into->schema->rules.binned != other->schema->rules.binned) {
        return fa_fail(err, FA_INVALID, "only one of them is reproducible");
    }
    if (into->collapsed || other->collapsed) {
        return fa_fail(err, FA_INVALID, "the round has closed");
    }
    for (size_t i = 0; i < into->schema->count; i++) {
        if (!check_tensor(into, other, i, err)) {
            return false;
        }
    }
    return true;
}

static void merge_sums(fa_aggregate *into, const fa_aggregate *other, size_t i)
{
    const fa_entry *entry = &into->schema->entries[i];
    fa_merge_args args = {entry->elements, fa_aggregate_open_sum(other, &other->schema->entries[i], 0),
                          fa_aggregate_open_sum(into, entry, 0)};
    if (into->tensors[i].has_sum) {
        entry->merge->launch(&(fa_launch){.merge = &args});
    } else {
        memcpy(args.sum, args.other, args.count * fa_dtype_size(entry->fold_dtype));
        into->tensors[i].has_sum = true;
    }
}

bool fa_aggregate_merge(fa_aggregate *into, const fa_aggregate *other, fa_error *err)
{
    if (!check(into, other, err)) {
        return fa_fail_within(err, "cannot merge two aggregates");
    }
    for (size_t i = 0; i < into->schema->count; i++) {
        fa_totals_merge(&into->tensors[i].totals, &other->tensors[i].totals);
        if (into->weights) {
            fa_binned_merge(&into->weights[i].weight, other->weights[i].weight);
            fa_binned_merge(&into->weights[i].delta_weight, other->weights[i].delta_weight);
        }
        if (other->tensors[i].has_sum) {
            merge_sums(into, other, i);
        }
    }
    return true;
}
