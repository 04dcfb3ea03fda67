/* A tile is a run of pieces that are adjacent in the model, so it may hold many small tensors. Threads
 * compute tiles in any order, but the digest and the file need them in the model's order. The thread that
 * completes the next tile in that order writes it, and any later ones that are ready. Other threads go on
 * computing, so none waits for another. */
#include "server/aggregate/closing_pass.h"

#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/pager.h"
#include "server/aggregate/fold/collapse.h"

enum {
    TILE_BYTES = 512 << 10, /* of the model; a tile ends with the piece that reaches this */
};

typedef struct {
    size_t tensor;
    uint64_t first;  /* The tile begins at this element of that tensor, */
    uint64_t offset; /* which is at this byte of the values. */
    double peak;     /* of its part of that tensor, which earlier tiles may share */
    bool is_done;
} closing_tile;

struct fa_closing_pass {
    const fa_schema *schema;
    fa_aggregate *aggregate;
    fa_engine *engine;
    fa_optimizer *optimizer;
    fa_closing_target *target;
    size_t tile_count;

    /* The lock guards these, and each tile's `is_done`. */
    pthread_mutex_t lock;
    size_t written; /* tiles */
    bool is_writing;

    _Atomic uint64_t busy_time, fold_time;
    closing_tile tiles[]; /* One more follows the last, to mark its end. */
};

static void cut_tiles(fa_closing_pass *self)
{
    const fa_schema *schema = self->schema;
    for (size_t tensor = 0; tensor < schema->count; tensor++) {
        const fa_entry *entry = &schema->entries[tensor];
        for (uint64_t first = 0; first < entry->elements; first += FA_PIECE_VALUES) {
            uint64_t offset = entry->offset + first * fa_dtype_size(entry->tensor->dtype);
            if (self->tile_count == 0 || offset - self->tiles[self->tile_count - 1].offset >= TILE_BYTES) {
                self->tiles[self->tile_count++] = (closing_tile){tensor, first, offset};
            }
        }
    }
    self->tiles[self->tile_count] = (closing_tile){.tensor = schema->count, .offset = schema->bytes};
}

fa_closing_pass *fa_closing_pass_create(fa_aggregate *aggregate, fa_engine *engine, fa_optimizer *optimizer,
                                        fa_error *err)
{
    const fa_schema *schema = aggregate->schema;
    size_t most_tiles = fa_divide_up(schema->bytes, TILE_BYTES);
    fa_closing_pass *self = calloc(1, sizeof *self + (most_tiles + 1) * sizeof(closing_tile));
    if (!self) {
        fa_fail_memory(err);
        return NULL;
    }
    *self = (fa_closing_pass){schema, aggregate, engine, optimizer};
    pthread_mutex_init(&self->lock, NULL);
    cut_tiles(self);
    return self;
}

void fa_closing_pass_free(fa_closing_pass *pass)
{
    if (pass) {
        pthread_mutex_destroy(&pass->lock);
        free(pass);
    }
}

/* ---- Computing */

/* An optimiser steps even if only empty deltas came: they are zeros, and the momentum carries on. */
static bool changes(const fa_closing_pass *self, size_t tensor)
{
    return fa_optimizer_steps_tensor(self->optimizer, tensor)
               ? self->aggregate->tensors[tensor].totals.weight > 0
               : fa_engine_has_sum(self->engine, tensor);
}

/* Returns the largest magnitude among the piece's new values, or 0 if they are not floats. */
static double apply_sums(const fa_closing_pass *self, size_t tensor, uint64_t first, const void *sums,
                         void *workspace)
{
    const fa_entry *entry = &self->schema->entries[tensor];
    fa_mean_args mean = {.count = fa_min(entry->elements - first, FA_PIECE_VALUES),
                         .sum = sums,
                         .totals = &self->aggregate->tensors[tensor].totals,
                         .model = fa_schema_values(self->schema, entry, first)};
    if (fa_optimizer_has_state(self->optimizer, tensor)) {
        return fa_optimizer_apply(self->optimizer, tensor, first, &mean, workspace);
    }
    entry->mean->launch(&(fa_launch){.mean = mean, .workspace = workspace});
    return entry->peak ? fa_peak_of(entry->peak, mean.model, mean.count) : 0;
}

static bool compute_tensor(fa_closing_pass *self, closing_tile *tile, size_t tensor, void *scratch,
                           fa_error *err)
{
    const closing_tile *next = tile + 1;
    uint64_t first = tensor == tile->tensor ? tile->first : 0;
    uint64_t end = tensor == next->tensor ? next->first : self->schema->entries[tensor].elements;
    double *peak = tensor == tile->tensor ? &tile->peak : &self->target->notes[tensor].peak;
    for (; first < end; first += FA_PIECE_VALUES) {
        uint64_t started = fa_now();
        const void *sums = fa_engine_final_sums(self->engine, tensor, first, scratch, err);
        if (!sums) {
            return false;
        }
        self->fold_time += fa_now() - started;
        *peak = fmax(*peak, apply_sums(self, tensor, first, sums, fa_engine_workspace(scratch)));
        if (end - first > FA_PIECE_VALUES) {
            fa_pager_trim(); /* a tile's sums can be many times its size */
        }
    }
    return true;
}

/* ---- Writing */

static void write_ready_tiles(fa_closing_pass *self, closing_tile *done)
{
    pthread_mutex_lock(&self->lock);
    done->is_done = true;
    while (!self->is_writing && self->tiles[self->written].is_done) {
        uint64_t end = self->tiles[++self->written].offset;
        self->is_writing = true;
        pthread_mutex_unlock(&self->lock);
        fa_version_writer_advance(self->target->writer, end);
        pthread_mutex_lock(&self->lock);
        self->is_writing = false;
    }
    pthread_mutex_unlock(&self->lock);
}

/* ---- The pass */

static bool close_tile(void *context, size_t index, void *scratch, fa_error *err)
{
    fa_closing_pass *self = context;
    closing_tile *tile = &self->tiles[index];
    uint64_t started = fa_now();
    size_t end = tile[1].tensor + (tile[1].first > 0);
    for (size_t tensor = tile->tensor; tensor < end; tensor++) {
        if (changes(self, tensor) && !compute_tensor(self, tile, tensor, scratch, err)) {
            return false;
        }
    }
    if (self->target->writer) {
        write_ready_tiles(self, tile);
    }
    self->busy_time += fa_now() - started;
    return true;
}

static void begin(fa_closing_pass *self, fa_closing_target *target)
{
    self->target = target;
    self->written = 0;
    self->busy_time = self->fold_time = 0;
    for (closing_tile *tile = self->tiles; tile < self->tiles + self->tile_count; tile++) {
        tile->peak = 0;
        tile->is_done = false;
    }
    fa_aggregate_collapse_totals(self->aggregate);
    fa_optimizer_begin_step(self->optimizer, target->number);
    for (size_t tensor = 0; tensor < self->schema->count; tensor++) {
        if (changes(self, tensor)) {
            target->notes[tensor] = (fa_tensor_notes){.changed_in = target->number};
        } else {
            fa_optimizer_skip(self->optimizer, tensor);
        }
    }
}

bool fa_closing_pass_run(fa_closing_pass *pass, fa_closing_target *target, fa_error *err)
{
    begin(pass, target);
    bool ok = fa_team_run(fa_engine_team(pass->engine), close_tile, pass, pass->tile_count, true, err);
    for (const closing_tile *tile = pass->tiles; tile < pass->tiles + pass->tile_count; tile++) {
        target->notes[tile->tensor].peak = fmax(target->notes[tile->tensor].peak, tile->peak);
    }
    target->fold_share = (double)pass->fold_time / (double)fa_max(pass->busy_time, 1);
    fa_engine_drop_batch(pass->engine);
    return ok;
}
