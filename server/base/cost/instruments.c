#include <stdatomic.h>

#include "core/clock.h"
#include "server/base/cost/request.h"

static void charge_request(fa_request *current, fa_bytes_kind kind, uint64_t bytes)
{
    current->record.bytes[kind] += bytes;
}

/* A record is reported when its request ends. These counters move during a long transfer. */
static void charge_process(fa_request *current, fa_bytes_kind kind, uint64_t bytes)
{
    atomic_fetch_add_explicit(&current->meter->metrics.bytes[kind], bytes, memory_order_relaxed);
}

static void charge_nothing(fa_request *current, fa_bytes_kind kind, uint64_t bytes)
{
    (void)current;
    (void)kind;
    (void)bytes;
}

const fa_accessor fa_accessors[FA_ACCESSORS] = {
    [FA_ACCESSOR_REQUEST] = {"request", charge_request},
    [FA_ACCESSOR_PROCESS] = {"process", charge_process},
    [FA_ACCESSOR_NONE] = {"none", charge_nothing},
};

const fa_registry fa_accessor_registry = FA_REGISTRY("cost accessor", fa_accessors);

static uint64_t elapsed(uint64_t from, uint64_t to)
{
    return to > from ? to - from : 0;
}

static uint64_t thread_cpu(void)
{
    return fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static uint64_t shared_wall(const fa_shared_work *work)
{
    return work->wall;
}

static uint64_t shared_cpu(const fa_shared_work *work)
{
    return work->cpu;
}

const fa_measurement fa_measurements[FA_MEASUREMENTS] = {
    [FA_WALL] = {"wall", "Time from the start of a phase to its end.", .of_span = elapsed,
                 .of_shared = shared_wall},
    [FA_CPU] = {"cpu", "Processor time that a phase used.", .turn_clock = thread_cpu,
                .of_shared = shared_cpu},
    [FA_QUEUE] = {"queue", "Time that the work of a phase waited for a thread.", .of_wait = elapsed},
};

const fa_registry fa_measurement_registry = FA_REGISTRY("measurement", fa_measurements);
