/* A cost record, which has one request's times by phase and its bytes. The request owns it, and one thread at
 * a time uses it. */
#pragma once

#include "server/base/cost/instruments.h"
#include "server/base/cost/phases.h"

enum {
    FA_RECORD_PHASES = 10
};

typedef struct {
    uint64_t times[FA_MEASUREMENTS]; /* each includes the phases within this one */
    uint64_t self;                   /* wall time, without them */
    fa_row_set measured;             /* which of `times` were charged at all */
    uint8_t phase;
} fa_phase_cost;

typedef struct {
    uint64_t bytes[FA_BYTES_KINDS];
    uint32_t count;
    fa_phase_cost phases[FA_RECORD_PHASES];
} fa_record;

void fa_record_clear(fa_record *record);

/* Finds or adds the phase's row. Gives NULL if the record is full, or if `phase` is NULL. */
fa_phase_cost *fa_record_row(fa_record *record, const fa_phase *phase);

static inline void fa_phase_cost_add(fa_phase_cost *cost, size_t measurement, uint64_t nanoseconds)
{
    cost->times[measurement] += nanoseconds;
    cost->measured |= fa_row_set_of(measurement);
}

/* "in", "disk_read" */
const char *fa_bytes_kind_name(fa_bytes_kind kind);

/* Every call moves bytes in and out, so a zero there is worth reporting. Few touch the disk. */
static inline bool fa_bytes_kind_is_wire(fa_bytes_kind kind)
{
    return kind == FA_BYTES_IN || kind == FA_BYTES_OUT;
}
