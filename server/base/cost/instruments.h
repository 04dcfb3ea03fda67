/* Accessors and measurements, which are the parts of accounting that the options choose by name. An accessor
 * decides where bytes are counted, and a measurement what kind of time is taken. All are constants. */
#pragma once

#include "core/registry.h"
#include "fedagg/cost.h"

typedef struct {
    const char *name;
    void (*charge)(fa_request *current, fa_bytes_kind kind, uint64_t bytes);
} fa_accessor;

/* Each function gives nanoseconds, and is NULL where the measurement has nothing to say. */
typedef struct {
    const char *name, *help;
    uint64_t (*of_span)(uint64_t started, uint64_t ended);
    uint64_t (*of_wait)(uint64_t queued_at, uint64_t started);
    uint64_t (*turn_clock)(void); /* how far it moves during a turn is charged */
    uint64_t (*of_shared)(const fa_shared_work *work);
} fa_measurement;

/* Rows of the two registries. */
enum {
    FA_ACCESSOR_REQUEST,
    FA_ACCESSOR_PROCESS,
    FA_ACCESSOR_NONE,
    FA_ACCESSORS
};
enum {
    FA_WALL,
    FA_CPU,
    FA_QUEUE,
    FA_MEASUREMENTS
};

extern const fa_accessor fa_accessors[FA_ACCESSORS];
extern const fa_measurement fa_measurements[FA_MEASUREMENTS];
extern const fa_registry fa_accessor_registry, fa_measurement_registry;

/* A set of rows of either, with a bit for each. */
typedef uint8_t fa_row_set;

static inline fa_row_set fa_row_set_of(size_t row)
{
    return (fa_row_set)(1U << row);
}

static inline bool fa_row_set_has(fa_row_set set, size_t row)
{
    return (set & fa_row_set_of(row)) != 0;
}
