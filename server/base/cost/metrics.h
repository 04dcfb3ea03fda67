/* The totals over all requests, for /metrics. The meter owns them, and any thread may call these
 * functions. */
#pragma once

#include <stdio.h>

#include "server/base/cost/record.h"

typedef struct fa_metrics fa_metrics;

/* Borrows `phases`. Bytes are shown only for the `accessors` that count them. */
fa_metrics *fa_metrics_create(const fa_phases *phases, fa_row_set accessors, fa_error *err);
void fa_metrics_free(fa_metrics *metrics); /* accepts NULL */

/* A call that has ended. */
void fa_metrics_add_call(fa_metrics *metrics, const fa_phase *call, const char *outcome,
                         const fa_record *record);
/* What was charged to it afterwards. */
void fa_metrics_add_late(fa_metrics *metrics, const fa_phase *call, const char *outcome,
                         const fa_record *record);
/* Shared work as it was measured, before it is split. */
void fa_metrics_add_shared(fa_metrics *metrics, const fa_phase *phase, const fa_phase_cost *whole);
/* Bytes as they move. This one takes no lock. */
void fa_metrics_add_bytes(fa_metrics *metrics, fa_bytes_kind kind, uint64_t bytes);

void fa_metrics_write(fa_metrics *metrics, FILE *out);
