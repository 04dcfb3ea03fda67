/* Cost accounting: what each request took, in time by phase and in bytes.
 *
 * A request owns a cost record and a stack of spans. It passes between threads, but only one uses it at a
 * time. Every function here accepts a NULL request and then does nothing, so accounting can never fail a
 * call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "fedagg/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The daemon's accessors and measurements, and where finished records go: the metrics and the trace. */
typedef struct fa_meter fa_meter;
typedef struct fa_request fa_request;

typedef enum {
    FA_BYTES_IN,
    FA_BYTES_OUT,
    FA_BYTES_DISK_WRITTEN,
    FA_BYTES_DISK_READ,
    FA_BYTES_KINDS
} fa_bytes_kind;

typedef uint32_t fa_span_id; /* 0 is no span */

/* Names and outcomes are borrowed for the meter's life, and come from a small fixed set: they become metric
 * labels. */

/* Opens the root span, "Push". */
fa_request *fa_request_begin(fa_meter *meter, const char *name);
/* The call is over: unwinds the stack, and reports the record so far under "ok" or a reason. The record
 * starts again from nothing. This thread's turn for the request ends too, so it can be handed on at once. */
void fa_request_end(fa_request *request, const char *outcome);
/* Reports whatever was charged since the end, such as a share of a fold. A request that has not ended
 * ends as "cancelled". */
void fa_request_free(fa_request *request);

/* A span is a phase in wall time, and may last across callbacks: "Receive" under the root is "Push::Receive".
 * This ends the span `ending` and all within it, unless that is 0 or has ended, and opens the next one. It
 * returns 0 if the stack or the record is full, and the time then counts as the enclosing span's own. */
fa_span_id fa_span_next(fa_request *request, fa_span_id ending, const char *name);

/* A turn is a stretch of one thread's work for a request. During it the request is the thread's current one,
 * and the configured measurements run, to be charged to the top span. `queued_at` is the fa_now of when the
 * work was handed to this thread, or 0. Turns do not nest. */
void fa_turn_begin(fa_request *request, uint64_t queued_at);
void fa_turn_end(void);

/* Charges the current request, if there is one, through the configured accessors. */
void fa_charge_bytes(fa_bytes_kind kind, uint64_t bytes);

/* Work that several requests share. */
typedef struct {
    fa_request *request;
    uint64_t elements;
} fa_share;

typedef struct {
    const char *phase, *op; /* charged as Push::PHASE::OP */
    uint64_t started;       /* fa_now */
    uint64_t wall, cpu;     /* nanoseconds; cpu is summed over threads */
    /* Where a share with no request is reported. If left NULL, they are taken from another share's request.
     */
    fa_meter *meter;
    const char *call; /* "Push" */
} fa_shared_work;

/* Splits the work by elements, or evenly if there are none, so that the shares add up to the whole exactly.
 * Each request's queue wait is the time from its end to the start of the work. */
void fa_charge_shared(const fa_shared_work *work, const fa_share *shares, size_t count);

#ifdef __cplusplus
}
#endif
