/* Work that several requests share. Each takes its part of what is still left, so rounding loses nothing: the
 * last one with any elements takes the rest. */
#include "server/base/cost/request.h"

typedef unsigned __int128 wide;

typedef struct {
    fa_phase_cost left; /* time not yet given out */
    wide elements_left;
} division;

static fa_phase_cost measure(const fa_meter *meter, const fa_shared_work *work)
{
    fa_phase_cost whole = {.self = work->wall};
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        const fa_measurement *measurement = fa_meter_measurement(meter, row);
        if (measurement && measurement->of_shared) {
            fa_phase_cost_add(&whole, row, measurement->of_shared(work));
        }
    }
    return whole;
}

static uint64_t take(uint64_t *left, uint64_t elements, wide elements_left)
{
    wide product = (wide)*left * elements;
    uint64_t part = product > 0 ? (uint64_t)(product / elements_left) : 0;
    *left -= part;
    return part;
}

static fa_phase_cost take_share(division *from, uint64_t elements)
{
    fa_phase_cost share = {.measured = from->left.measured};
    share.self = take(&from->left.self, elements, from->elements_left);
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        share.times[row] = take(&from->left.times[row], elements, from->elements_left);
    }
    from->elements_left -= elements;
    return share;
}

static void add_wait(const fa_request *request, const fa_shared_work *work, fa_phase_cost *share)
{
    for (size_t row = 0; request->ended > 0 && row < FA_MEASUREMENTS; row++) {
        const fa_measurement *measurement = fa_meter_measurement(request->meter, row);
        if (measurement && measurement->of_wait) {
            fa_phase_cost_add(share, row, measurement->of_wait(request->ended, work->started));
        }
    }
}

static void add_share(fa_phase_cost *cost, const fa_phase_cost *share)
{
    for (size_t row = 0; cost && row < FA_MEASUREMENTS; row++) {
        if (fa_row_set_has(share->measured, row)) {
            fa_phase_cost_add(cost, row, share->times[row]);
        }
    }
}

/* The work may have started before the call ended, but slices of one track must not overlap. */
static void trace_share(const fa_request *request, const fa_phase *op, const fa_shared_work *work,
                        const fa_phase_cost *share)
{
    fa_trace_event event = {
        .name = op->path.text,
        .track = request->track,
        .started = fa_max(work->started, request->ended),
        .ended = fa_max(work->started + work->wall, request->ended),
        .cost = *share,
    };
    fa_trace_add(request->meter->trace, &event);
}

static void charge(fa_request *request, const fa_shared_work *work, fa_phase_cost share)
{
    fa_phases *phases = &request->meter->phases;
    fa_phase *phase = fa_phases_child(phases, request->call, work->phase);
    fa_phase *op = fa_phases_child(phases, phase, work->op);
    fa_phase_cost *cost = fa_record_row(&request->record, op);
    if (!cost) {
        return;
    }
    add_wait(request, work, &share);
    cost->self += share.self;
    add_share(cost, &share);
    add_share(fa_record_row(&request->record, phase), &share);
    if (request->meter->trace) {
        trace_share(request, op, work, &share);
    }
}

/* The share of an update whose request is not at hand, such as one recovered from the journal. */
static void charge_stand_in(fa_meter *meter, fa_phase *call, const fa_shared_work *work, fa_phase_cost share)
{
    fa_request stand_in = {.meter = meter, .call = call, .outcome = fa_code_name(FA_OK)};
    if (meter->trace) {
        stand_in.track = fa_trace_add_track(meter->trace, work->phase);
    }
    charge(&stand_in, work, share);
    fa_request_flush(&stand_in);
}

/* Gives NULL if there is nowhere to report to. */
static fa_phase *find_call(const fa_shared_work *work, const fa_share *shares, size_t count, fa_meter **meter)
{
    if (work->meter && work->call) {
        *meter = work->meter;
        return fa_phases_child(&work->meter->phases, &work->meter->phases.top, work->call);
    }
    for (size_t i = 0; i < count; i++) {
        if (shares[i].request) {
            *meter = shares[i].request->meter;
            return shares[i].request->call;
        }
    }
    return NULL;
}

void fa_charge_shared(const fa_shared_work *work, const fa_share *shares, size_t count)
{
    fa_meter *meter = NULL;
    fa_phase *call = count > 0 ? find_call(work, shares, count, &meter) : NULL;
    fa_phase *phase = call ? fa_phases_child(&meter->phases, call, work->phase) : NULL;
    if (!phase) {
        return;
    }
    division rest = {.left = measure(meter, work)};
    fa_metrics_add_shared(&meter->metrics, phase, &rest.left);

    for (size_t i = 0; i < count; i++) {
        rest.elements_left += shares[i].elements;
    }
    bool evenly = rest.elements_left == 0;
    if (evenly) {
        rest.elements_left = count;
    }
    for (size_t i = 0; i < count; i++) {
        fa_phase_cost share = take_share(&rest, evenly ? 1 : shares[i].elements);
        if (shares[i].request) {
            charge(shares[i].request, work, share);
        } else {
            charge_stand_in(meter, call, work, share);
        }
    }
}
