/* Two batches: threads copy their items into one while the writer's thread formats and writes the other. */
#include "server/base/cost/spool.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/log.h"
#include "server/base/thread.h"

#define WRITE_INTERVAL (100 * FA_MILLISECOND)

typedef struct {
    char *items;
    size_t count;
    uint64_t dropped;
    bool is_last;
} batch;

struct fa_spool {
    fa_spool_options options;
    fa_thread writer;
    _Atomic bool stopped;

    fa_monitor monitor;
    batch *filling;
    batch batches[2];
};

static batch *take_batch(fa_spool *spool)
{
    uint64_t deadline = fa_now() + WRITE_INTERVAL;
    fa_monitor_enter(&spool->monitor);
    batch *taken = spool->filling;
    while (!taken->is_last && taken->count < spool->options.capacity / 2 && fa_now() < deadline) {
        fa_monitor_wait_until(&spool->monitor, deadline);
    }
    spool->filling = &spool->batches[taken == &spool->batches[0]];
    spool->filling->count = 0;
    spool->filling->dropped = 0;
    fa_monitor_leave(&spool->monitor);
    return taken;
}

static void *write_batches(void *context)
{
    fa_spool *spool = context;
    const fa_spool_options *options = &spool->options;
    const batch *taken = NULL;
    do {
        taken = take_batch(spool);
        fa_error err;
        if (taken->count > 0 && !options->write(options->context, taken->items, taken->count, &err)) {
            fa_log(FA_LOG_WARNING, "the %s stops here: %s", options->name, err.message);
            spool->stopped = true;
        } else if (taken->dropped > 0) {
            fa_log_limited(FA_LOG_WARNING, "the %s fell behind and lost %" PRIu64 " events", options->name,
                           taken->dropped);
        }
    } while (!taken->is_last && !spool->stopped);
    return NULL;
}

fa_spool *fa_spool_start(const fa_spool_options *options, fa_error *err)
{
    fa_spool *spool = malloc(sizeof *spool);
    if (!spool) {
        fa_fail_memory(err);
        return NULL;
    }
    *spool = (fa_spool){.options = *options,
                        .filling = &spool->batches[0],
                        .batches = {{calloc(options->capacity, options->item_size)},
                                    {calloc(options->capacity, options->item_size)}}};
    fa_monitor_init(&spool->monitor);
    bool has_room = (spool->batches[0].items && spool->batches[1].items) || fa_fail_memory(err);
    if (!has_room ||
        !fa_thread_start_without_signals(&spool->writer, options->name, write_batches, spool, err)) {
        fa_spool_finish(spool);
        return NULL;
    }
    return spool;
}

void fa_spool_finish(fa_spool *spool)
{
    if (spool) {
        fa_monitor_enter(&spool->monitor);
        spool->filling->is_last = true;
        fa_monitor_leave_changed(&spool->monitor);
        fa_thread_join(&spool->writer);
        free(spool->batches[0].items);
        free(spool->batches[1].items);
        free(spool);
    }
}

void fa_spool_add(fa_spool *spool, const void *item)
{
    if (spool->stopped) {
        return;
    }
    const fa_spool_options *options = &spool->options;
    fa_monitor_enter(&spool->monitor);
    batch *filling = spool->filling;
    if (filling->count < options->capacity) {
        memcpy(filling->items + filling->count++ * options->item_size, item, options->item_size);
    } else {
        filling->dropped++;
    }
    if (filling->count == options->capacity / 2) {
        fa_monitor_leave_changed(&spool->monitor);
    } else {
        fa_monitor_leave(&spool->monitor);
    }
}
