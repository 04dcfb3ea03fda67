/* A request's life, and its spans. Each span that ends goes from the op stack into the record, and the record
 * goes to the metrics in one piece. */
#include "server/base/cost/request.h"

#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "core/text.h"
#include "server/base/cost/meter.h"

static void trace_span(const fa_request *request, const fa_ended_span *span, const fa_phase_cost *cost)
{
    fa_trace_event event = {
        .name = request->meter->phases.all[cost->phase].path.text,
        .track = request->track,
        .started = span->started,
        .ended = span->started + span->total,
        .cost = *cost,
    };
    if (cost->phase == request->call->index) {
        event.outcome = request->outcome;
        memcpy(event.bytes, request->record.bytes, sizeof event.bytes);
    }
    fa_trace_add(request->meter->trace, &event);
}

static void record_span(void *context, const fa_ended_span *span)
{
    fa_request *request = context;
    fa_phase_cost *cost = &request->record.phases[span->tag];
    cost->self += span->self;
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        const fa_measurement *measurement = fa_meter_measurement(request->meter, row);
        if (measurement && measurement->of_span) {
            fa_phase_cost_add(cost, row, measurement->of_span(span->started, span->started + span->total));
        }
    }
    if (request->meter->trace) {
        trace_span(request, span, cost);
    }
}

static fa_span_id open_span(fa_request *request, const fa_phase *phase, uint64_t now)
{
    fa_phase_cost *cost = fa_op_stack_full(&request->stack) ? NULL : fa_record_row(&request->record, phase);
    return cost ? fa_op_stack_push(&request->stack, (uint32_t)(cost - request->record.phases), now) : 0;
}

static fa_phase *top_phase(const fa_request *request)
{
    const fa_frame *top = fa_op_stack_top(&request->stack);
    return top ? &request->meter->phases.all[request->record.phases[top->tag].phase] : request->call;
}

fa_request *fa_request_begin(fa_meter *meter, const char *name)
{
    fa_phase *call = meter ? fa_phases_child(&meter->phases, &meter->phases.top, name) : NULL;
    fa_request *request = call ? malloc(sizeof *request) : NULL;
    if (!request) {
        return NULL;
    }
    /* Most of a request is rows that it may never use, so they are not zeroed. */
    request->meter = meter;
    request->call = call;
    request->outcome = NULL;
    request->ended = 0;
    request->line = meter->log ? calloc(1, sizeof *request->line) : NULL;
    request->track = meter->trace ? fa_trace_add_track(meter->trace, name) : 0;
    request->stack.depth = 0;
    request->stack.last_id = 0;
    fa_record_clear(&request->record);
    open_span(request, call, fa_now());
    return request;
}

void fa_request_label(fa_request *request, const char *client, uint64_t round)
{
    if (request && request->line) {
        snprintf(request->line->client, sizeof request->line->client, "%s", client);
        fa_text_scrub(request->line->client);
        request->line->round = fa_min(round, INT64_MAX);
    }
}

void fa_request_end(fa_request *request, const char *outcome)
{
    if (!request || request->outcome) {
        return;
    }
    fa_turn_release(request);
    request->outcome = outcome;
    request->ended = fa_now();
    fa_op_stack_clear(&request->stack, request->ended, record_span, request);
    fa_metrics_add_call(request->meter, request->call, outcome, &request->record);
    if (request->line) {
        request->line->ended = fa_clock_read(CLOCK_REALTIME);
        request->line->call = request->call->name;
        request->line->outcome = outcome;
        request->line->during = request->record;
    }
    fa_record_clear(&request->record);
}

void fa_request_flush(fa_request *request)
{
    fa_metrics_add_late(&request->meter->metrics, request->call, request->outcome, &request->record);
    fa_record_clear(&request->record);
}

void fa_request_free(fa_request *request)
{
    if (!request) {
        return;
    }
    fa_request_end(request, fa_code_name(FA_CANCELLED));
    fa_turn_release(request);
    if (!fa_op_stack_empty(&request->stack)) {
        fa_op_stack_clear(&request->stack, fa_now(), record_span, request);
    }
    if (request->line) {
        request->line->after = request->record;
        fa_cost_log_add(request->meter->log, request->line);
        free(request->line);
    }
    fa_request_flush(request);
    free(request);
}

fa_span_id fa_span_next(fa_request *request, fa_span_id ending, const char *name)
{
    if (!request) {
        return 0;
    }
    fa_turn_settle(request);
    uint64_t now = fa_now();
    fa_op_stack_pop(&request->stack, ending, now, record_span, request);
    return open_span(request, fa_phases_child(&request->meter->phases, top_phase(request), name), now);
}

uint64_t fa_request_time_in(const fa_request *request, const char *phase, uint64_t now)
{
    for (size_t row = 0; request && row < request->record.count; row++) {
        const fa_phase_cost *cost = &request->record.phases[row];
        if (strcmp(request->meter->phases.all[cost->phase].name, phase) == 0) {
            const fa_frame *top = fa_op_stack_top(&request->stack);
            return cost->times[FA_WALL] + (top && top->tag == row ? now - top->started : 0);
        }
    }
    return 0;
}

uint64_t fa_request_bytes(const fa_request *request, fa_bytes_kind kind)
{
    return request ? request->record.bytes[kind] : 0;
}
