/* A whole record is added under one lock, which is cheaper than an atomic operation for each number, and lets
 * a scrape see every request entirely or not at all. A scrape holds the lock only to take a copy. */
#include "server/base/cost/metrics.h"

#include <stdlib.h>
#include <string.h>

#include "server/base/cost/meter.h"
#include "server/base/cost/request.h"

/* The last row takes every outcome that finds no other, so the labels are bounded whatever callers pass. */
static void count_outcome(fa_phase_totals *call, const char *outcome)
{
    fa_outcome_count *row = call->outcomes;
    const fa_outcome_count *last = &call->outcomes[FA_MAX_OUTCOMES - 1];
    while (row < last && row->name && strcmp(row->name, outcome) != 0) {
        row++;
    }
    row->name = row < last ? outcome : "other";
    row->count++;
}

static void add_times(fa_distributions *to, const fa_phase_cost *cost)
{
    to->seen = true;
    to->self += (double)cost->self;
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        if (fa_row_set_has(cost->measured, row)) {
            fa_histogram_add(&to->times[row], &fa_nanosecond_scale, cost->times[row]);
        }
    }
}

static void add_record(fa_metrics *metrics, const fa_phase *call, const char *outcome,
                       const fa_record *record, bool with_zero_bytes)
{
    bool ok = strcmp(outcome, "ok") == 0;
    for (size_t i = 0; i < record->count; i++) {
        add_times(&metrics->totals[record->phases[i].phase].by_ok[ok], &record->phases[i]);
    }
    fa_histogram *bytes = metrics->totals[call->index].by_ok[ok].bytes;
    for (fa_bytes_kind kind = 0; kind < FA_BYTES_KINDS; kind++) {
        if (record->bytes[kind] > 0 || (with_zero_bytes && fa_bytes_kind_is_wire(kind))) {
            fa_histogram_add(&bytes[kind], &fa_byte_scale, record->bytes[kind]);
        }
    }
}

static bool is_empty(const fa_record *record)
{
    static const uint64_t none[FA_BYTES_KINDS];
    return record->count == 0 && memcmp(record->bytes, none, sizeof none) == 0;
}

void fa_metrics_add_call(fa_meter *meter, const fa_phase *call, const char *outcome, const fa_record *record)
{
    fa_metrics *metrics = &meter->metrics;
    pthread_mutex_lock(&metrics->lock);
    count_outcome(&metrics->totals[call->index], outcome);
    add_record(metrics, call, outcome, record, fa_row_set_has(meter->accessors, FA_ACCESSOR_REQUEST));
    pthread_mutex_unlock(&metrics->lock);
}

void fa_metrics_add_late(fa_metrics *metrics, const fa_phase *call, const char *outcome,
                         const fa_record *record)
{
    if (!is_empty(record)) {
        pthread_mutex_lock(&metrics->lock);
        add_record(metrics, call, outcome, record, false);
        pthread_mutex_unlock(&metrics->lock);
    }
}

void fa_metrics_add_shared(fa_metrics *metrics, const fa_phase *phase, const fa_phase_cost *whole)
{
    fa_phase_totals *totals = &metrics->totals[phase->index];
    pthread_mutex_lock(&metrics->lock);
    totals->shared_measured |= whole->measured;
    for (size_t row = 0; row < FA_MEASUREMENTS; row++) {
        totals->shared[row] += (double)whole->times[row];
    }
    pthread_mutex_unlock(&metrics->lock);
}

void fa_meter_write_metrics(fa_meter *meter, FILE *out)
{
    fa_metrics *metrics = &meter->metrics;
    if (fa_row_set_has(meter->accessors, FA_ACCESSOR_PROCESS)) {
        fa_exposition_write_bytes(metrics->bytes, out);
    }
    size_t count = meter->phases.count;
    fa_phase_totals *copy = count > 0 ? malloc(count * sizeof *copy) : NULL;
    if (copy) {
        pthread_mutex_lock(&metrics->lock);
        memcpy(copy, metrics->totals, count * sizeof *copy);
        pthread_mutex_unlock(&metrics->lock);
        fa_exposition_write(copy, meter->phases.all, count, out);
        free(copy);
    }
}
