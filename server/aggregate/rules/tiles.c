#include "server/aggregate/rules/tiles.h"

#include "core/pager.h"
#include "core/pages.h"
#include "kernels/convert/convert.h"
#include "kernels/order/order.h"

enum {
    /* A tile would fit a core's cache, were it not that each of its rows is a read, which should not be
     * short. */
    CACHED_TILE = 512 << 10,
    WORTH_READING = 4096, /* values */
    LARGEST_TILE = 32 << 20,
    /* Rows that are a power of two apart would all compete for the same few places in the cache. */
    ROW_PADDING = 64,
    WORTH_SHARING = 1 << 17, /* values in all */
};

/* One update's part in a tensor. Its row is scale * values + share * model. */
typedef struct {
    const fa_part *part;
    double scale, share;
    const fa_kernel *convert; /* NULL if the values are the row as they are */
} source;

typedef struct {
    const fa_rule_context *rule;
    const fa_tile_walk *walk;
    uint64_t elements;
    size_t lanes;
} shared_walk;

typedef struct {
    const fa_schema *schema;
    const fa_tile_walk *walk;
    fa_tile tile;
    source *sources;
    const fa_kernel *convert_model; /* NULL unless a row has a share of the model */
    void *scratch;                  /* for a piece */
} lane;

/* ---- Sizes */

/* A power of two. */
static size_t widest_tile(size_t rows, size_t element)
{
    size_t columns = FA_PIECE_VALUES;
    while (rows * columns * element > (columns > WORTH_READING ? CACHED_TILE : LARGEST_TILE)) {
        columns /= 2;
    }
    return columns;
}

static uint64_t matrix_bytes(size_t rows)
{
    uint64_t values = fa_min(fa_max(CACHED_TILE, rows * WORTH_READING * sizeof(double)), LARGEST_TILE);
    return values + rows * ROW_PADDING;
}

static uint64_t lane_bytes(size_t rows)
{
    return matrix_bytes(rows) + fa_order_room(rows) + FA_PIECE_VALUES * sizeof(double) +
           rows * sizeof(source);
}

uint64_t fa_tiles_bytes(const fa_aggregate_options *options, const fa_schema *schema)
{
    (void)schema;
    return options->threads * lane_bytes(options->clients_per_round);
}

/* ---- Getting ready for a tensor */

static const fa_kernel *match(const fa_schema *schema, const char *op, const fa_tensor *sent, fa_dtype to,
                              fa_error *err)
{
    fa_abstract abstract;
    return fa_schema_match(schema, fa_op_find(op), &(fa_operands){.sent = sent, .accumulate = to}, &abstract,
                           err);
}

const fa_kernel *fa_tiles_match_convert(const fa_schema *schema, fa_dtype from, fa_dtype to, fa_error *err)
{
    return match(schema, FA_OP_CONVERT, &(fa_tensor){.name = "tile", .dtype = from}, to, err);
}

static void find_parts(lane *self)
{
    fa_tile *tile = &self->tile;
    bool all_deltas = true;
    for (size_t k = 0; k < tile->rows; k++) {
        self->sources[k].part = fa_buffered_part(self->walk->updates[k], tile->entry);
        all_deltas = all_deltas && self->sources[k].part->is_delta;
    }
    tile->are_deltas = all_deltas || self->walk->kind == FA_TILES_DELTAS;
}

/* With c the scale and x the model, an update counts as x + c d if it is a delta, and else as x + c (u - x).
 */
static void set_terms(lane *self)
{
    const fa_entry *entry = self->tile.entry;
    for (size_t k = 0; k < self->tile.rows; k++) {
        source *from = &self->sources[k];
        from->scale = entry->purpose == FA_COUNTER ? 1 : self->walk->updates[k]->terms[entry->purpose].scale;
        from->share = (self->tile.are_deltas ? 0 : 1) - (from->part->is_delta ? 0 : from->scale);
    }
}

/* Twice as many f32 as f64 are sorted at once. */
static fa_dtype choose_type(const lane *self)
{
    fa_dtype model = self->tile.entry->tensor->dtype;
    if (!fa_dtype_is_float(model)) {
        return fa_dtype_size(model) == sizeof(uint64_t) ? model : FA_F64;
    }
    bool narrow = self->walk->kind != FA_TILES_DELTAS;
    for (const source *from = self->sources; narrow && from < self->sources + self->tile.rows; from++) {
        narrow = from->scale == 1 && from->share == 0 && from->part->layout == FA_DENSE &&
                 from->part->dtype != FA_F64;
    }
    return narrow ? FA_F32 : FA_F64;
}

static bool match_source(const lane *self, source *from, fa_error *err)
{
    from->convert = NULL;
    if (from->part->dtype == self->tile.dtype && from->scale == 1 && from->share == 0 &&
        self->walk->kind != FA_TILES_DELTAS) {
        return true;
    }
    fa_tensor sent = fa_part_as_sent(from->part);
    from->convert = match(self->schema, FA_OP_CONVERT, &sent, self->tile.dtype, err);
    return from->convert != NULL;
}

static bool begin_tensor(lane *self, const fa_entry *entry, fa_error *err)
{
    fa_tile *tile = &self->tile;
    tile->entry = entry;
    find_parts(self);
    set_terms(self);
    tile->dtype = choose_type(self);
    bool needs_model = false;
    for (source *from = self->sources; from < self->sources + tile->rows; from++) {
        if (!match_source(self, from, err)) {
            return false;
        }
        needs_model = needs_model || from->share != 0;
    }
    self->convert_model =
        needs_model ? fa_tiles_match_convert(self->schema, entry->tensor->dtype, FA_F64, err) : NULL;
    tile->kernel = match(self->schema, self->walk->op,
                         &(fa_tensor){.name = entry->tensor->name, .dtype = tile->dtype}, FA_F64, err);
    return tile->kernel && (self->convert_model || !needs_model);
}

/* ---- Reading */

static void read_model(const lane *self)
{
    const fa_tile *tile = &self->tile;
    fa_convert_args args = {.count = tile->columns,
                            .values = fa_schema_values(self->schema, tile->entry, tile->first),
                            .scale = 1,
                            .limit = fa_dtype_max(FA_F64),
                            .row = tile->spare};
    self->convert_model->launch(&(fa_launch){.convert = &args});
}

static bool read_row(const lane *self, size_t k, fa_error *err)
{
    const fa_tile *tile = &self->tile;
    const source *from = &self->sources[k];
    void *row = (char *)tile->values + k * tile->stride * fa_dtype_size(tile->dtype);
    fa_piece piece = {.first = tile->first, .count = tile->columns};
    if (!from->convert) {
        return fa_piece_copy(self->walk->updates[k], from->part, &piece, row, err);
    }
    if (!fa_piece_read_run(self->walk->updates[k], from->part, self->scratch, &piece, err)) {
        return false;
    }
    fa_convert_args args = {.count = piece.count,
                            .values = piece.values,
                            .scales = piece.keys,
                            .block = from->part->block,
                            .scale = from->scale,
                            .share = from->share,
                            .base = tile->spare,
                            .limit = self->walk->kind == FA_TILES_DELTAS ? FA_LARGEST_DELTA
                                                                         : fa_dtype_max(tile->dtype),
                            .row = row};
    from->convert->launch(&(fa_launch){.convert = &args});
    return true;
}

static bool visit_tile(const lane *self, fa_error *err)
{
    if (self->convert_model) {
        read_model(self);
    }
    for (size_t k = 0; k < self->tile.rows; k++) {
        if (!read_row(self, k, err)) {
            return false;
        }
    }
    return self->walk->visit(self->walk->context, &self->tile, err);
}

/* Visits the tiles that start at an element from `from` to below `to`. */
static bool walk_tensor(lane *self, const fa_entry *entry, uint64_t from, uint64_t to, fa_error *err)
{
    fa_tile *tile = &self->tile;
    bool ok = begin_tensor(self, entry, err);
    size_t size = fa_dtype_size(tile->dtype);
    size_t widest = widest_tile(tile->rows, size);
    tile->stride = widest + ROW_PADDING / size;
    for (tile->first = fa_round_up(from, widest); ok && tile->first < to; tile->first += widest) {
        tile->columns = fa_min(widest, entry->elements - tile->first);
        ok = visit_tile(self, err);
        fa_pager_trim();
    }
    return ok;
}

/* ---- Lanes */

static uint64_t elements_walked(const fa_tile_walk *walk, const fa_entry *entry)
{
    bool wanted =
        walk->kind == FA_TILES_VALUES || (walk->kind == FA_TILES_COUNTERS) == (entry->purpose == FA_COUNTER);
    return wanted && !entry->frozen ? entry->elements : 0;
}

/* `from` and `to` count the walk's elements across all tensors. */
static bool walk_share(lane *self, uint64_t from, uint64_t to, fa_error *err)
{
    uint64_t start = 0;
    for (size_t i = 0; i < self->schema->count && start < to; i++) {
        const fa_entry *entry = &self->schema->entries[i];
        uint64_t end = start + elements_walked(self->walk, entry);
        if (end > fa_max(from, start) &&
            !walk_tensor(self, entry, fa_max(from, start) - start, fa_min(to, end) - start, err)) {
            return false;
        }
        start = end;
    }
    return true;
}

static bool walk_lane(void *context, size_t index, void *scratch, fa_error *err)
{
    const shared_walk *all = context;
    size_t rows = all->walk->count;
    char *memory = fa_pages_map(lane_bytes(rows), err);
    if (!memory) {
        return false;
    }
    void *room = memory + matrix_bytes(rows);
    void *spare = (char *)room + fa_order_room(rows);
    lane self = {.schema = all->rule->schema,
                 .walk = all->walk,
                 .tile = {.lane = index, .rows = rows, .values = memory, .room = room, .spare = spare},
                 .sources = (void *)((double *)spare + FA_PIECE_VALUES),
                 .scratch = scratch};
    uint64_t share = fa_divide_up(all->elements, all->lanes);
    bool ok = walk_share(&self, index * share, (index + 1) * share, err);
    fa_pages_unmap(memory, lane_bytes(rows));
    return ok;
}

bool fa_tiles_walk(const fa_rule_context *rule, const fa_tile_walk *walk, fa_error *err)
{
    shared_walk all = {.rule = rule, .walk = walk};
    for (size_t i = 0; i < rule->schema->count; i++) {
        all.elements += elements_walked(walk, &rule->schema->entries[i]);
    }
    all.lanes = all.elements * walk->count >= WORTH_SHARING ? rule->options->threads : 1;
    if (all.elements == 0) {
        return true;
    }
    fa_update_buffer_wake(rule->update_buffer);
    bool ok = fa_team_run(fa_engine_team(rule->engine), walk_lane, &all, all.lanes, true, err);
    fa_update_buffer_rest(rule->update_buffer);
    return ok;
}
