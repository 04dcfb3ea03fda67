/* The inside of a meter and of a request, for the files of this folder. Only one thread at a time uses a
 * request. */
#pragma once

#include "server/base/cost/cost_log.h"
#include "server/base/cost/metrics.h"
#include "server/base/cost/op_stack.h"
#include "server/base/cost/trace.h"

struct fa_meter {
    fa_row_set accessors, measurements;
    bool clocks_turns; /* one of those measurements has a turn clock */
    fa_trace *trace;   /* or NULL */
    fa_cost_log *log;  /* the same */
    fa_phases phases;
    fa_metrics metrics;
};

struct fa_request {
    fa_meter *meter;
    fa_phase *call;
    const char *outcome; /* NULL until the end */
    uint64_t ended;
    fa_cost_line *line; /* NULL without a cost log */
    uint32_t track;     /* in the trace */
    fa_op_stack stack;  /* a frame's tag is its row in the record */
    fa_record record;
};

/* That measurement, or NULL if it is not configured. */
static inline const fa_measurement *fa_meter_measurement(const fa_meter *meter, size_t row)
{
    return fa_row_set_has(meter->measurements, row) ? &fa_measurements[row] : NULL;
}

/* Sends what has been charged since the end to the metrics. */
void fa_request_flush(fa_request *request);

/* These two do nothing unless this thread is in a turn for the request. The first charges the turn so far,
 * and comes before any change to the stack. The second ends the turn. */
void fa_turn_settle(const fa_request *request);
void fa_turn_release(const fa_request *request);
