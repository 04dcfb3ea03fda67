/* The totals that the metrics keep, and their form in Prometheus's text format. It is private to this folder.
 * The caller passes a copy of the totals, so no lock is held while they are written. */
#pragma once

#include "server/base/cost/histogram.h"
#include "server/base/cost/record.h"

enum {
    FA_MAX_OUTCOMES = 48
};

typedef struct {
    fa_histogram times[FA_MEASUREMENTS];
    double self;
    bool seen;
    fa_histogram bytes[FA_BYTES_KINDS]; /* of a call */
} fa_distributions;

typedef struct {
    const char *name; /* NULL after the last */
    uint64_t count;
} fa_outcome_count;

typedef struct {
    fa_distributions by_ok[2];                  /* refusals would otherwise flatter the latencies */
    fa_outcome_count outcomes[FA_MAX_OUTCOMES]; /* of a call */
    double shared[FA_MEASUREMENTS];
    fa_row_set shared_measured;
} fa_phase_totals;

/* `totals` has a row for each of the first `count` phases. */
void fa_exposition_write(const fa_phase_totals *totals, const fa_phase *phases, size_t count, FILE *out);
void fa_exposition_write_bytes(const _Atomic uint64_t *bytes, FILE *out);
