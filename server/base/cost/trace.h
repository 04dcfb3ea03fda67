/* A trace file in Chrome's JSON format, which Perfetto opens. The meter owns it. Any thread may add to it,
 * and none waits for the disk: events that the writer cannot keep up with are dropped, with a warning. */
#pragma once

#include "server/base/cost/record.h"

#define FA_TRACE_MAX_BYTES (256 * FA_MIB) /* about the most that a browser opens */

typedef struct fa_trace fa_trace;

/* A slice of a track. Its texts are borrowed until the trace is closed. */
typedef struct {
    const char *name;
    uint32_t track;
    bool names_track; /* it is no slice: only the two fields above count */
    uint64_t started, ended;
    fa_phase_cost cost;
    const char *outcome; /* these two on a whole call; otherwise NULL */
    uint64_t bytes[FA_BYTES_KINDS];
} fa_trace_event;

/* Replaces the file. The trace stops once it would pass `max_bytes`. */
fa_trace *fa_trace_open(const char *path, uint64_t max_bytes, fa_error *err);
/* Writes what is left. Accepts NULL. */
void fa_trace_close(fa_trace *trace);

/* A new track, which is shown as the name and its number. */
uint32_t fa_trace_add_track(fa_trace *trace, const char *name);
void fa_trace_add(fa_trace *trace, const fa_trace_event *event);
