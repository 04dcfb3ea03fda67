/* What was measured, and how it is shown. */
#pragma once

#include "settings.h"

/* Each moves the bytes of all of a round's updates. */
typedef enum {
    STAGE_PUSH,  /* up to the last receipt */
    STAGE_ROUND, /* the same pushes, up to the new version */
    STAGE_SINK,
    STAGE_PULL,
    STAGE_SOURCE,
    STAGE_DISK, /* only where updates are journalled */
    STAGE_COUNT
} stage;

typedef struct {
    uint64_t wall, cpu; /* nanoseconds; the CPU time is the serving process's alone */
} timing;

typedef struct {
    timing rounds[1 + MAX_ROUNDS][STAGE_COUNT]; /* the first is the warm-up */
    uint64_t peak_memory;
    double mean_error_ulps;
} results;

void report_table(const settings *wanted, const results *measured);
bool report_json(const settings *wanted, const results *measured, fa_error *err);
