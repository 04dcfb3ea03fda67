/* Turns: which request this thread is working for. A turn wraps every piece of a transfer, so it takes no
 * lock, and it reads no clock that a configured measurement does not need. */
#include "core/clock.h"
#include "server/base/cost/request.h"

static _Thread_local struct {
    fa_request *request;
    fa_row_set running;              /* the measurements that have a turn clock */
    uint64_t marks[FA_MEASUREMENTS]; /* their last readings */
} turn;

/* A phase's time includes that of the phases within it. */
static void charge_open_spans(fa_request *request, size_t measurement, uint64_t nanoseconds)
{
    for (size_t i = 0; i < request->stack.depth; i++) {
        fa_phase_cost_add(&request->record.phases[request->stack.frames[i].tag], measurement, nanoseconds);
    }
}

static void start_measuring(fa_request *request, uint64_t queued_at)
{
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        const fa_measurement *measurement = fa_meter_measurement(request->meter, row);
        if (measurement && measurement->of_wait && queued_at > 0) {
            charge_open_spans(request, row, measurement->of_wait(queued_at, fa_now()));
        }
        if (measurement && measurement->turn_clock) {
            turn.running |= fa_row_set_of(row);
            turn.marks[row] = measurement->turn_clock();
        }
    }
}

void fa_turn_begin(fa_request *request, uint64_t queued_at)
{
    fa_turn_end();
    turn.request = request;
    if (request && (queued_at > 0 || request->meter->clocks_turns)) {
        start_measuring(request, queued_at);
    }
}

static void read_clocks(void)
{
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        if (fa_row_set_has(turn.running, row)) {
            uint64_t reading = fa_measurements[row].turn_clock();
            charge_open_spans(turn.request, row, reading - turn.marks[row]);
            turn.marks[row] = reading;
        }
    }
}

void fa_turn_settle(const fa_request *request)
{
    if (turn.running != 0 && request == turn.request) {
        read_clocks();
    }
}

void fa_turn_end(void)
{
    fa_turn_settle(turn.request);
    turn.request = NULL;
    turn.running = 0;
}

void fa_turn_release(const fa_request *request)
{
    if (request == turn.request) {
        fa_turn_end();
    }
}

void fa_charge_bytes(fa_bytes_kind kind, uint64_t bytes)
{
    fa_request *request = turn.request;
    for (size_t row = 0; request && bytes > 0 && row < FA_ACCESSORS; row++) {
        if (fa_row_set_has(request->meter->accessors, row)) {
            fa_accessors[row].charge(request, kind, bytes);
        }
    }
}
