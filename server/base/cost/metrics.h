/* The totals over all requests, for /metrics. The meter owns them, and any thread may call these
 * functions. */
#pragma once

#include "server/base/cost/exposition.h"

typedef struct {
    pthread_mutex_t lock; /* guards `totals` */
    fa_phase_totals totals[FA_MAX_PHASES];
    _Atomic uint64_t bytes[FA_BYTES_KINDS]; /* counted as they move */
} fa_metrics;

/* Adds a call that has ended. */
void fa_metrics_add_call(fa_meter *meter, const fa_phase *call, const char *outcome, const fa_record *record);
/* Adds what was charged to a call after it ended. */
void fa_metrics_add_late(fa_metrics *metrics, const fa_phase *call, const char *outcome,
                         const fa_record *record);
/* Adds shared work as it was measured, before it is split. */
void fa_metrics_add_shared(fa_metrics *metrics, const fa_phase *phase, const fa_phase_cost *whole);
