#include "server/aggregate/fold/merge.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pager.h"
#include "kernels/binned/binned.h"
#include "kernels/merge/merge.h"
#include "kernels/totals.h"

enum {
    SCRATCH_BYTES = 24 << 10, /* a whole number of every type of sum, and it stays in the nearest cache */
    SLICE_BYTES = FA_PAGER_SLICE / SCRATCH_BYTES * SCRATCH_BYTES,
};

static bool check_count(const fa_aggregate *into, const fa_aggregate *other, size_t i, fa_error *err)
{
    return other->tensors[i].totals.count <= FA_MAX_ROUND_CLIENTS - into->tensors[i].totals.count ||
           fa_fail(err, FA_INVALID, "tensor '%s' would have more updates than a round can",
                   into->schema->entries[i].tensor->name);
}

static bool check_tensor(const fa_aggregate *into, const fa_aggregate *other, size_t i, fa_error *err)
{
    const fa_entry *ours = &into->schema->entries[i];
    const fa_entry *theirs = &other->schema->entries[i];
    if (ours->fold_dtype != theirs->fold_dtype || ours->frozen != theirs->frozen) {
        return fa_fail(err, FA_INVALID, "tensor '%s' is not summed in the same way in both",
                       ours->tensor->name);
    }
    return check_count(into, other, i, err);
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

/* Takes `size` bytes of a tensor's sums, which start `offset` bytes into them. */
static void merge_sums(fa_aggregate *into, size_t i, uint64_t offset, const void *sums, size_t size)
{
    const fa_entry *entry = &into->schema->entries[i];
    char *ours = (char *)fa_aggregate_open_sum(into, entry, 0) + offset;
    if (into->tensors[i].has_sum) {
        fa_merge_args args = {size / fa_dtype_size(entry->fold_dtype), sums, ours};
        entry->merge->launch(&(fa_launch){.merge = &args});
    } else {
        memcpy(ours, sums, size);
    }
}

/* After the sums, since it changes which tensors have one. */
static void merge_totals(fa_aggregate *into, const fa_aggregate *other)
{
    for (size_t i = 0; i < into->schema->count; i++) {
        fa_totals_merge(&into->tensors[i].totals, &other->tensors[i].totals);
        into->tensors[i].has_sum |= other->tensors[i].has_sum;
        if (into->weights) {
            fa_binned_merge(&into->weights[i].weight, other->weights[i].weight);
            fa_binned_merge(&into->weights[i].delta_weight, other->weights[i].delta_weight);
        }
    }
}

bool fa_aggregate_merge(fa_aggregate *into, const fa_aggregate *other, fa_error *err)
{
    if (!check(into, other, err)) {
        return fa_fail_within(err, "cannot merge two aggregates");
    }
    for (size_t i = 0; i < into->schema->count; i++) {
        fa_section sums = fa_aggregate_section(other, 1 + i);
        for (uint64_t at = 0; at < sums.size; at += SLICE_BYTES) {
            merge_sums(into, i, at, sums.data + at, fa_min(sums.size - at, SLICE_BYTES));
            fa_pager_trim();
        }
    }
    merge_totals(into, other);
    return true;
}

/* ---- From a stream */

fa_digest fa_merge_signature(const fa_schema *schema)
{
    struct {
        fa_digest so_far;
        uint8_t binned, fold_dtype, frozen;
    } link = {schema->header_digest, schema->rules.binned};
    for (size_t i = 0; i < schema->count; i++) {
        link.fold_dtype = (uint8_t)schema->entries[i].fold_dtype;
        link.frozen = schema->entries[i].frozen;
        link.so_far = fa_digest_of(&link, sizeof link);
    }
    return link.so_far;
}

struct fa_merger {
    fa_aggregate *into;
    fa_aggregate other; /* its tables only: `sums` is that of `into`, and serves just to measure sections */
    size_t section;
    uint64_t taken; /* of that section, with what is in the scratch */
    size_t waiting; /* in the scratch */
    uint64_t scratch[SCRATCH_BYTES / sizeof(uint64_t)];
};

fa_merger *fa_merger_create(fa_aggregate *into, fa_error *err)
{
    if (into->collapsed) {
        fa_error_set(err, FA_INVALID, "the round has closed");
        return NULL;
    }
    size_t count = into->schema->count;
    fa_merger *merger = calloc(1, sizeof *merger);
    if (merger) {
        merger->into = into;
        merger->other = *into;
        merger->other.tensors = calloc(count, sizeof *into->tensors);
        merger->other.weights = into->weights ? calloc(count, sizeof *into->weights) : NULL;
    }
    if (!merger || !merger->other.tensors || (into->weights && !merger->other.weights)) {
        fa_merger_free(merger);
        fa_fail_memory(err);
        return NULL;
    }
    return merger;
}

void fa_merger_free(fa_merger *merger)
{
    if (merger) {
        free(merger->other.tensors);
        free(merger->other.weights);
        free(merger);
    }
}

/* A term that is scaled up makes the weight of deltas negative. */
static bool is_sound(const fa_tensor_sum *sum)
{
    const fa_totals *totals = &sum->totals;
    return sum->has_sum <= 1 && isfinite(totals->weight) && totals->weight >= 0 &&
           isfinite(totals->delta_weight);
}

static bool check_totals(const fa_merger *merger, fa_error *err)
{
    const fa_schema *schema = merger->into->schema;
    for (size_t i = 0; i < schema->count; i++) {
        if (!is_sound(&merger->other.tensors[i])) {
            return fa_fail(err, FA_MALFORMED, "the totals of tensor '%s' are impossible",
                           schema->entries[i].tensor->name);
        }
        if (!check_count(merger->into, &merger->other, i, err)) {
            return false;
        }
    }
    return true;
}

/* Moves on to the first section that lacks bytes. It is empty if there is none. */
static fa_section seek_unfilled(fa_merger *merger)
{
    for (; merger->section < fa_aggregate_section_count(&merger->other); merger->section++) {
        fa_section section = fa_aggregate_section(&merger->other, merger->section);
        if (merger->taken < section.size) {
            return section;
        }
        merger->taken = 0;
    }
    return (fa_section){0};
}

/* Kernels need whole, aligned elements, which the scratch gives them. Returns how many bytes it took. */
static size_t take_sums(fa_merger *merger, const char *data, size_t size, uint64_t section_size)
{
    size = fa_min(size, SCRATCH_BYTES - merger->waiting);
    memcpy((char *)merger->scratch + merger->waiting, data, size);
    merger->waiting += size;
    uint64_t end = merger->taken + size;
    if (merger->waiting == SCRATCH_BYTES || end == section_size) {
        merge_sums(merger->into, merger->section - 1, end - merger->waiting, merger->scratch,
                   merger->waiting);
        merger->waiting = 0;
    }
    return size;
}

bool fa_merger_add(fa_merger *merger, const void *data, size_t size, fa_error *err)
{
    for (const char *next = data; size > 0;) {
        fa_section section = seek_unfilled(merger);
        if (section.size == 0) {
            return fa_fail(err, FA_SIZE_MISMATCH, "the sum is longer than its totals say");
        }
        size_t piece = fa_min(size, section.size - merger->taken);
        if (merger->section > 0 && merger->section <= merger->into->schema->count) {
            piece = take_sums(merger, next, piece, section.size);
        } else {
            memcpy(section.data + merger->taken, next, piece);
        }
        merger->taken += piece;
        next += piece;
        size -= piece;
        if (merger->section == 0 && merger->taken == section.size && !check_totals(merger, err)) {
            return false;
        }
    }
    fa_pager_trim();
    return true;
}

bool fa_merger_finish(fa_merger *merger, fa_error *err)
{
    if (seek_unfilled(merger).size > 0) {
        return fa_fail(err, FA_SIZE_MISMATCH, "the sum is cut short");
    }
    merge_totals(merger->into, &merger->other);
    return true;
}
