#include "server/base/cost/trace.h"

#include <stdlib.h>

#include "core/fs.h"
#include "server/base/cost/spool.h"
#include "server/base/cost/trace_file.h"

enum {
    WAITING_EVENTS = 8192
};

struct fa_trace {
    fa_trace_file file;
    fa_spool *spool;
    _Atomic uint32_t tracks;
};

static bool write_events(void *file, const void *events, size_t count, fa_error *err)
{
    return fa_trace_file_append(file, events, count, err);
}

fa_trace *fa_trace_open(const char *path, uint64_t max_bytes, fa_error *err)
{
    fa_trace *trace = calloc(1, sizeof *trace);
    if (!trace) {
        fa_fail_memory(err);
        return NULL;
    }
    fa_spool_options options = {"trace", sizeof(fa_trace_event), WAITING_EVENTS, write_events, &trace->file};
    trace->spool =
        fa_trace_file_open(&trace->file, path, max_bytes, err) ? fa_spool_start(&options, err) : NULL;
    if (!trace->spool) {
        fa_error_prefix(err, "cannot start the trace");
        fa_trace_close(trace);
        return NULL;
    }
    return trace;
}

void fa_trace_close(fa_trace *trace)
{
    if (trace) {
        fa_spool_finish(trace->spool);
        fa_fs_close(trace->file.fd);
        free(trace);
    }
}

uint32_t fa_trace_add_track(fa_trace *trace, const char *name)
{
    uint32_t track = ++trace->tracks;
    fa_trace_add(trace, &(fa_trace_event){.name = name, .track = track, .names_track = true});
    return track;
}

void fa_trace_add(fa_trace *trace, const fa_trace_event *event)
{
    fa_spool_add(trace->spool, event);
}
