/* A fold is bound by memory traffic, and most of that is the sums'. So a batch of updates goes through each
 * piece of a sum together, while the piece is in cache. Indexed tensors scatter, so they come second, one
 * thread to a tensor. */
#include "server/aggregate/fold/engine.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/pager.h"
#include "kernels/collapse/collapse.h"
#include "kernels/merge/merge.h"
#include "kernels/totals.h"
#include "server/aggregate/fold/collapse.h"
#include "server/aggregate/fold/scatter.h"

enum {
    RANGE_ELEMENTS = 8 * FA_PIECE_VALUES,
    WORTH_SHARING = 1 << 17, /* elements; less is done before a second thread has woken */
};

/* The parts of the batch that need a kernel, for one tensor. */
typedef struct {
    const fa_part *parts[FA_MAX_SWEEP]; /* by update; NULL where there is none */
    bool touched, has_dense;
} gathering;

typedef struct {
    size_t tensor;
    uint64_t first;
} range;

struct fa_engine {
    fa_aggregate *aggregate;
    const fa_schema *schema;
    fa_team *team;

    fa_staged_update *const *batch;
    size_t batch_count;
    gathering *gathered; /* by tensor */
    size_t *touched;
    size_t touched_count;
    range *ranges;
    size_t range_count;
    uint64_t range_elements;
};

fa_engine *fa_engine_create(fa_aggregate *aggregate, size_t threads, fa_error *err)
{
    const fa_schema *schema = aggregate->schema;
    size_t ranges = 1;
    for (size_t i = 0; i < schema->count; i++) {
        ranges += fa_divide_up(schema->entries[i].elements, RANGE_ELEMENTS);
    }
    fa_engine *engine = malloc(sizeof *engine);
    if (!engine) {
        fa_fail_memory(err);
        return NULL;
    }
    *engine = (fa_engine){.aggregate = aggregate,
                          .schema = schema,
                          .team = fa_team_create(threads, FA_ENGINE_SCRATCH, err),
                          .gathered = calloc(schema->count + 1, sizeof *engine->gathered),
                          .touched = calloc(schema->count + 1, sizeof *engine->touched),
                          .ranges = calloc(ranges, sizeof *engine->ranges)};
    if (!engine->team || !((engine->gathered && engine->touched && engine->ranges) || fa_fail_memory(err))) {
        fa_engine_free(engine);
        return NULL;
    }
    return engine;
}

void fa_engine_free(fa_engine *engine)
{
    if (engine) {
        fa_team_free(engine->team);
        free(engine->gathered);
        free(engine->touched);
        free(engine->ranges);
        free(engine);
    }
}

fa_team *fa_engine_team(const fa_engine *engine)
{
    return engine->team;
}

uint64_t fa_engine_cpu(const fa_engine *engine)
{
    return fa_clock_read(CLOCK_THREAD_CPUTIME_ID) + fa_team_cpu(engine->team);
}

static void add_ranges(fa_engine *engine, size_t tensor)
{
    uint64_t elements = engine->schema->entries[tensor].elements;
    for (uint64_t first = 0; first < elements; first += RANGE_ELEMENTS) {
        engine->ranges[engine->range_count++] = (range){.tensor = tensor, .first = first};
    }
    engine->range_elements += elements;
}

/* ---- Folding */

static bool is_dense(const fa_part *part)
{
    return part && !fa_part_is_indexed(part);
}

/* Takes from `parts` as many as can share a launch with the one at `leader`. */
static bool load_launch(const fa_engine *engine, const fa_part **parts, size_t leader, uint64_t first,
                        void *scratch, fa_fold_args *fold, fa_error *err)
{
    const fa_part *lead = parts[leader];
    fold->block = lead->block;
    for (size_t k = leader; k < engine->batch_count && fold->batch < FA_MAX_BATCH; k++) {
        if (!parts[k] || parts[k]->fold != lead->fold || parts[k]->block != lead->block) {
            continue;
        }
        fa_piece piece;
        if (!fa_piece_read(engine->batch[k], parts[k], first,
                           (char *)scratch + fold->batch * FA_PIECE_SCRATCH, &piece, err)) {
            return false;
        }
        fold->count = piece.count;
        fold->values[fold->batch] = piece.values;
        fold->keys[fold->batch] = piece.keys;
        fold->weights[fold->batch++] = fa_part_factor(engine->batch[k], parts[k]);
        parts[k] = NULL;
    }
    return true;
}

/* For a tensor of a partial sum. Its elements are wide, so it may take more than one read. */
static bool merge_piece(const fa_staged_update *update, const fa_part *part, uint64_t first,
                        const fa_fold_args *into, void *scratch, fa_error *err)
{
    size_t size = fa_dtype_size(part->dtype);
    uint64_t end = fa_min(first + FA_PIECE_VALUES, part->value_count);
    fa_piece piece;
    for (uint64_t at = first; at < end; at = fa_piece_end(&piece)) {
        if (!fa_piece_read(update, part, at, scratch, &piece, err)) {
            return false;
        }
        fa_merge_args args = {piece.count, piece.values, (char *)into->sum + (at - first) * size};
        if (into->overwrite) {
            memcpy(args.sum, args.other, args.count * size);
        } else {
            part->fold->launch(&(fa_launch){.merge = &args, .workspace = fa_engine_workspace(scratch)});
        }
    }
    return true;
}

/* `into` holds the piece's earlier sums, if the tensor has any. */
static bool fold_piece(const fa_engine *engine, size_t tensor, uint64_t first, fa_fold_args into,
                       void *scratch, fa_error *err)
{
    const fa_entry *entry = &engine->schema->entries[tensor];
    into.overwrite = !engine->aggregate->tensors[tensor].has_sum;
    gathering left = engine->gathered[tensor];
    for (size_t k = 0; k < engine->batch_count; k++) {
        const fa_part *part = left.parts[k];
        if (!is_dense(part)) {
            continue;
        }
        fa_launch launch = {.fold = into, .workspace = fa_engine_workspace(scratch)};
        if (part->layout == FA_SUM) {
            if (!merge_piece(engine->batch[k], part, first, &launch.fold, scratch, err)) {
                return false;
            }
        } else if (load_launch(engine, left.parts, k, first, scratch, &launch.fold, err)) {
            part->fold->launch(&launch);
        } else {
            return false;
        }
        into.overwrite = false;
    }
    if (into.overwrite) {
        memset(into.sum, 0,
               fa_min(entry->elements - first, FA_PIECE_VALUES) * fa_dtype_size(entry->fold_dtype));
    }
    return true;
}

static bool fold_range(void *context, size_t index, void *scratch, fa_error *err)
{
    const fa_engine *engine = context;
    const range *at = &engine->ranges[index];
    const fa_entry *entry = &engine->schema->entries[at->tensor];
    uint64_t end = fa_min(at->first + RANGE_ELEMENTS, entry->elements);
    for (uint64_t first = at->first; first < end; first += FA_PIECE_VALUES) {
        fa_fold_args into = {.sum = fa_aggregate_open_sum(engine->aggregate, entry, first)};
        if (!fold_piece(engine, at->tensor, first, into, scratch, err)) {
            return false;
        }
        if (end - first > FA_PIECE_VALUES) {
            fa_pager_trim(); /* a range's sums are more than a slice */
        }
    }
    return true;
}

static bool scatter_tensor(void *context, size_t index, void *scratch, fa_error *err)
{
    const fa_engine *engine = context;
    size_t tensor = engine->touched[index];
    fa_scatter scatter = {.sum =
                              fa_aggregate_open_sum(engine->aggregate, &engine->schema->entries[tensor], 0),
                          .scratch = scratch,
                          .workspace = fa_engine_workspace(scratch)};
    for (size_t k = 0; k < engine->batch_count; k++) {
        const fa_part *part = engine->gathered[tensor].parts[k];
        if (part && !is_dense(part)) {
            scatter.updates[scatter.count] = engine->batch[k];
            scatter.parts[scatter.count++] = part;
        }
    }
    return fa_scatter_run(&scatter, err);
}

/* Adds an update's weight to its tensors. */
static bool count_update(const fa_engine *engine, const fa_staged_update *update, fa_error *err)
{
    fa_totals totals[FA_PURPOSES][2]; /* of full weights, and of a delta */
    for (size_t purpose = 0; purpose < FA_PURPOSES; purpose++) {
        const fa_term *term = &update->terms[purpose];
        totals[purpose][false] = totals[purpose][true] = fa_totals_of(term->weight, true);
        totals[purpose][false].delta_weight *= 1 - term->scale; /* x + c (u - x) is c u + (1 - c) x */
    }
    for (size_t i = 0; i < update->part_count; i++) {
        const fa_part *part = &update->parts[i];
        size_t tensor = (size_t)(part->entry - engine->schema->entries);
        fa_sum_keys keys;
        if (part->known == FA_VALUE_UNCHANGED) {
            continue;
        }
        if (part->layout != FA_SUM) {
            fa_aggregate_count(engine->aggregate, tensor, &totals[part->entry->purpose][part->is_delta]);
        } else if (fa_piece_read_totals(update, part, &keys, err)) {
            fa_aggregate_count_many(engine->aggregate, tensor, &keys);
        } else {
            return false;
        }
    }
    return true;
}

/* Sorts an update's parts by tensor. Returns how many values it scatters. */
static uint64_t gather(fa_engine *engine, size_t k)
{
    const fa_staged_update *update = engine->batch[k];
    uint64_t scattered = 0;
    for (size_t i = 0; i < update->part_count; i++) {
        const fa_part *part = &update->parts[i];
        size_t tensor = (size_t)(part->entry - engine->schema->entries);
        if (part->fold) {
            gathering *gathered = &engine->gathered[tensor];
            if (!gathered->touched) {
                gathered->touched = true;
                engine->touched[engine->touched_count++] = tensor;
            }
            gathered->parts[k] = part;
            gathered->has_dense |= is_dense(part);
            scattered += is_dense(part) ? 0 : part->value_count;
        }
    }
    return scattered;
}

/* `scattered` gets the number of values that the batch sends by index. */
static bool take_batch(fa_engine *engine, fa_staged_update *const *batch, size_t count, uint64_t *scattered,
                       fa_error *err)
{
    for (size_t k = 0; k < count; k++) {
        if (batch[k]->meta.weight > 0 && !count_update(engine, batch[k], err)) {
            return false;
        }
    }
    engine->batch = batch;
    engine->batch_count = count;
    *scattered = 0;
    for (size_t k = 0; k < count; k++) {
        *scattered += gather(engine, k);
    }
    return true;
}

void fa_engine_drop_batch(fa_engine *engine)
{
    for (size_t i = 0; i < engine->touched_count; i++) {
        engine->gathered[engine->touched[i]] = (gathering){0};
    }
    engine->touched_count = engine->batch_count = 0;
}

bool fa_engine_fold(fa_engine *engine, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    uint64_t scattered;
    if (!take_batch(engine, batch, count, &scattered, err)) {
        return false;
    }
    engine->range_count = engine->range_elements = 0;
    for (size_t i = 0; i < engine->touched_count; i++) {
        size_t tensor = engine->touched[i];
        if (engine->gathered[tensor].has_dense || !engine->aggregate->tensors[tensor].has_sum) {
            add_ranges(engine, tensor);
        }
    }
    bool ok = fa_team_run(engine->team, fold_range, engine, engine->range_count,
                          engine->range_elements >= WORTH_SHARING, err) &&
              (scattered == 0 || fa_team_run(engine->team, scatter_tensor, engine, engine->touched_count,
                                             scattered >= WORTH_SHARING, err));
    for (size_t i = 0; i < engine->touched_count; i++) {
        engine->aggregate->tensors[engine->touched[i]].has_sum = true;
    }
    fa_engine_drop_batch(engine);
    return ok;
}

bool fa_engine_fold_afresh(fa_engine *engine, fa_staged_update *const *updates, size_t count, fa_error *err)
{
    fa_aggregate_reset(engine->aggregate);
    bool ok = true;
    for (size_t first = 0; ok && first < count; first += FA_MAX_BATCH) {
        ok = fa_engine_fold(engine, updates + first, fa_min(FA_MAX_BATCH, count - first), err);
    }
    return ok;
}

/* ---- For the closing pass */

bool fa_engine_can_defer(fa_staged_update *const *batch, size_t count)
{
    for (size_t k = 0; k < count; k++) {
        for (size_t i = 0; i < batch[k]->part_count; i++) {
            if (batch[k]->parts[i].fold && !is_dense(&batch[k]->parts[i])) {
                return false;
            }
        }
    }
    return true;
}

bool fa_engine_defer(fa_engine *engine, fa_staged_update *const *batch, size_t count, fa_error *err)
{
    uint64_t scattered;
    return take_batch(engine, batch, count, &scattered, err);
}

bool fa_engine_has_sum(const fa_engine *engine, size_t tensor)
{
    return engine->aggregate->tensors[tensor].has_sum || engine->gathered[tensor].touched;
}

const void *fa_engine_final_sums(const fa_engine *engine, size_t tensor, uint64_t first, void *scratch,
                                 fa_error *err)
{
    const fa_aggregate *aggregate = engine->aggregate;
    const fa_entry *entry = &engine->schema->entries[tensor];
    size_t count = fa_min(entry->elements - first, FA_PIECE_VALUES);
    void *own = (char *)fa_engine_workspace(scratch) + FA_MAX_WORKSPACE;
    if (!fa_engine_has_sum(engine, tensor)) {
        return memset(own, 0, count * fa_dtype_size(entry->sum_dtype));
    }
    bool is_binned = entry->collapse && fa_aggregate_is_binned(aggregate);
    const void *sums = is_binned ? fa_aggregate_open_sum(aggregate, entry, first)
                                 : fa_aggregate_sum(aggregate, entry, first);
    if (engine->gathered[tensor].touched) {
        if (aggregate->tensors[tensor].has_sum) {
            memcpy(own, sums, count * fa_dtype_size(entry->fold_dtype));
        }
        if (!fold_piece(engine, tensor, first, (fa_fold_args){.sum = own, .is_read_soon = true}, scratch,
                        err)) {
            return NULL;
        }
        sums = own;
    }
    if (is_binned) {
        fa_collapse_args args = {count, sums, own};
        entry->collapse->launch(&(fa_launch){.collapse = &args, .workspace = fa_engine_workspace(scratch)});
        sums = own;
    }
    return sums;
}
