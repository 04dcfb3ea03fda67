/* The daemon's side of cost accounting; fedagg/cost.h has the side of the requests. The daemon owns one
 * meter, which any thread may use. Only one thread at a time uses a request. */
#pragma once

#include <stdio.h>

#include "core/names.h"
#include "fedagg/cost.h"
#include "fedagg/v1/fedagg.pb-c.h"

#define FA_DEFAULT_ACCESSORS "request,process"
/* `cpu` is left out because it makes two system calls for each piece of a transfer. */
#define FA_DEFAULT_MEASUREMENTS "wall,queue"

typedef struct {
    const char *accessors;    /* names, separated by commas; NULL for the default */
    const char *measurements; /* the same */
    const char *trace_path;   /* or NULL */
    const char *log_path;     /* the same */
    uint64_t log_limit;       /* bytes */
} fa_meter_options;

/* An unknown name is an FA_INVALID error that lists the known ones. */
fa_meter *fa_meter_create(const fa_meter_options *options, fa_error *err);
/* After every request has been freed. Completes the trace and the cost log. Accepts NULL. */
void fa_meter_free(fa_meter *meter);

/* Writes the requests' counters and histograms in Prometheus's text format. Any thread may call it. */
void fa_meter_write_metrics(fa_meter *meter, FILE *out);

/* Says whose request it is, for the cost log. The name is copied, and the round may be 0. */
void fa_request_label(fa_request *request, const char *client, uint64_t round);

/* These two read the record of a call that is still open. They give 0 for a NULL request, and for whatever is
 * not being measured. The phase, such as "Receive", must have ended or be the innermost. */
uint64_t fa_request_time_in(const fa_request *request, const char *phase, uint64_t now);
uint64_t fa_request_bytes(const fa_request *request, fa_bytes_kind kind);

enum {
    FA_COST_ENTRIES = 16,
    FA_COST_ENTRY_BYTES = sizeof(fa_name) + 32,
};

/* A Cost message, only for packing: its entries are already encoded. It points into itself, so it must not be
 * copied. */
typedef struct {
    Fedagg__V1__Cost message;
    ProtobufCMessageUnknownField entries[FA_COST_ENTRIES];
    size_t used;
    uint8_t encoded[FA_COST_ENTRIES * FA_COST_ENTRY_BYTES];
} fa_cost_report;

/* The record as it stands: each phase's total wall time by path, open spans up to now, and the bytes. */
void fa_request_report(const fa_request *request, fa_cost_report *report);
