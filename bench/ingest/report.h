/* What was measured, and how it is shown. */
#pragma once

#include "probe.h"
#include "settings.h"

/* Each moves the bytes of all of a round's updates. */
typedef enum {
    STAGE_PUSH,  /* up to the last receipt */
    STAGE_ROUND, /* the same pushes, up to the new version */
    STAGE_SINK,
    STAGE_TLS_SINK,      /* only under --tls */
    STAGE_BATCHING_SINK, /* only under --throttle; it speaks TLS under --tls */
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
    uint64_t copy_time[1 + MAX_ROUNDS];         /* of one memcpy of the model */
    /* Under --probe: during the round, and while only the bare sink keeps the machine busy. */
    latency loaded[1 + MAX_ROUNDS], unloaded[1 + MAX_ROUNDS];
    uint64_t update_bytes, peak_memory;
    double mean_error_ulps;
} results;

bool stage_is_measured(const settings *wanted, stage which);

void report_table(const settings *wanted, const results *measured);
bool report_json(const settings *wanted, const results *measured, fa_error *err);
