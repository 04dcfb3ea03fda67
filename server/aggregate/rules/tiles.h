/* Reads buffered updates side by side, a tile at a time: the same run of one tensor's values from each, as
 * the rows of a matrix. A tile narrows as the updates grow in number, so its memory has a bound.
 *
 * Each thread has a lane: one tile's memory, and a fixed share of the model, which it goes through in order.
 */
#pragma once

#include "server/aggregate/rules/rule.h"

typedef enum {
    FA_TILES_VALUES, /* every unfrozen tensor: as deltas where all sent a delta, and otherwise as full values
                      */
    FA_TILES_DELTAS, /* the floats, as f64 deltas within FA_LARGEST_DELTA of 0 */
    FA_TILES_COUNTERS, /* the integers and booleans */
} fa_tiles_kind;

/* No sum of squares of these can overflow. */
#define FA_LARGEST_DELTA 1e100

typedef struct {
    const fa_entry *entry;
    uint64_t first;
    size_t lane;
    size_t rows, columns, stride;
    fa_dtype dtype; /* f64, i64, u64, or f32 where that holds every value exactly */
    bool are_deltas;
    void *values;            /* with each update's scale applied */
    const fa_kernel *kernel; /* of the walk's op, for that type */
    void *room;              /* for the visitor: fa_order_room(rows) bytes, */
    double *spare;           /* and one more row */
} fa_tile;

typedef struct {
    fa_tiles_kind kind;
    fa_staged_update *const *updates; /* at least one */
    size_t count;
    const char *op;
    /* Called from several threads at once, but never twice at once for one lane. */
    bool (*visit)(const void *context, const fa_tile *tile, fa_error *err);
    const void *context;
} fa_tile_walk;

/* The lanes are numbered from 0 to below --threads. */
bool fa_tiles_walk(const fa_rule_context *rule, const fa_tile_walk *walk, fa_error *err);

/* Returns the memory of a walk over a full round. */
uint64_t fa_tiles_bytes(const fa_aggregate_options *options, const fa_schema *schema);

/* The Convert kernel for dense values. */
const fa_kernel *fa_tiles_match_convert(const fa_schema *schema, fa_dtype from, fa_dtype to, fa_error *err);
