/* Two batches of events: threads copy theirs into one while the writer's thread formats and writes the other.
 */
#include "server/cost/trace.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "core/clock.h"
#include "core/fs.h"
#include "core/log.h"
#include "server/cost/trace_file.h"

enum {
    BATCH_EVENTS = 8192
};

#define WRITE_INTERVAL (100 * FA_MILLISECOND)

typedef struct {
    size_t count;
    uint64_t dropped;
    bool is_last;
    fa_trace_event events[BATCH_EVENTS];
} batch;

struct fa_trace {
    fa_trace_file file;
    pthread_t writer;
    _Atomic uint32_t tracks;
    _Atomic bool stopped; /* the file is full, or has failed */

    pthread_mutex_t lock;
    pthread_cond_t wake;
    batch *filling;
    batch batches[2];
};

static batch *take_batch(fa_trace *trace)
{
    struct timespec deadline = fa_timespec(fa_now() + WRITE_INTERVAL);
    pthread_mutex_lock(&trace->lock);
    batch *taken = trace->filling;
    int timed_out = 0;
    while (!timed_out && !taken->is_last && taken->count < BATCH_EVENTS / 2) {
        timed_out = pthread_cond_clockwait(&trace->wake, &trace->lock, CLOCK_MONOTONIC, &deadline);
    }
    trace->filling = &trace->batches[taken == &trace->batches[0]];
    trace->filling->count = 0;
    trace->filling->dropped = 0;
    pthread_mutex_unlock(&trace->lock);
    return taken;
}

static void *write_batches(void *context)
{
    fa_trace *trace = context;
    const batch *taken = NULL;
    do {
        taken = take_batch(trace);
        fa_error err;
        if (taken->count > 0 && !fa_trace_file_append(&trace->file, taken->events, taken->count, &err)) {
            fa_log(FA_LOG_WARNING, "the trace stops here: %s", err.message);
            trace->stopped = true;
        } else if (taken->dropped > 0) {
            fa_log_limited(FA_LOG_WARNING, "the trace fell behind and lost %" PRIu64 " events",
                           taken->dropped);
        }
    } while (!taken->is_last && !trace->stopped);
    return NULL;
}

/* The writer inherits a mask that leaves every signal to the threads that handle them. */
static bool start_writer(fa_trace *trace, fa_error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&trace->writer, NULL, write_batches, trace);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure == 0 || fa_fail(err, FA_NO_MEMORY, "no thread is to be had");
}

static void destroy(fa_trace *trace)
{
    fa_fs_close(trace->file.fd);
    pthread_cond_destroy(&trace->wake);
    pthread_mutex_destroy(&trace->lock);
    free(trace);
}

fa_trace *fa_trace_open(const char *path, uint64_t max_bytes, fa_error *err)
{
    fa_trace *trace = calloc(1, sizeof *trace);
    if (!trace) {
        fa_fail_memory(err);
        return NULL;
    }
    pthread_mutex_init(&trace->lock, NULL);
    pthread_cond_init(&trace->wake, NULL);
    trace->filling = &trace->batches[0];
    if (!fa_trace_file_open(&trace->file, path, max_bytes, err) || !start_writer(trace, err)) {
        fa_error_prefix(err, "cannot start the trace");
        destroy(trace);
        return NULL;
    }
    return trace;
}

void fa_trace_close(fa_trace *trace)
{
    if (!trace) {
        return;
    }
    pthread_mutex_lock(&trace->lock);
    trace->filling->is_last = true;
    pthread_cond_signal(&trace->wake);
    pthread_mutex_unlock(&trace->lock);
    pthread_join(trace->writer, NULL);
    destroy(trace);
}

uint32_t fa_trace_add_track(fa_trace *trace, const char *name)
{
    uint32_t track = ++trace->tracks;
    fa_trace_add(trace, &(fa_trace_event){.name = name, .track = track, .names_track = true});
    return track;
}

void fa_trace_add(fa_trace *trace, const fa_trace_event *event)
{
    if (trace->stopped) {
        return;
    }
    pthread_mutex_lock(&trace->lock);
    batch *filling = trace->filling;
    if (filling->count < BATCH_EVENTS) {
        filling->events[filling->count++] = *event;
    } else {
        filling->dropped++;
    }
    if (filling->count == BATCH_EVENTS / 2) {
        pthread_cond_signal(&trace->wake);
    }
    pthread_mutex_unlock(&trace->lock);
}
