/* The trace on disk. It is a whole JSON array after every write, so it outlives a killed daemon. Only the
 * trace's writer thread appends to it. */
#pragma once

#include "server/base/cost/trace.h"

typedef struct {
    int fd;
    uint64_t end; /* where the array's closing bracket starts */
    uint64_t max_bytes;
    uint64_t origin; /* the fa_now that is shown as 0 */
} fa_trace_file;

/* The caller closes `fd`, whether this succeeds or not. */
bool fa_trace_file_open(fa_trace_file *file, const char *path, uint64_t max_bytes, fa_error *err);
/* Adds all the events or none. Passing the file's limit is FA_LIMIT_EXCEEDED. */
bool fa_trace_file_append(fa_trace_file *file, const fa_trace_event *events, size_t count, fa_error *err);
