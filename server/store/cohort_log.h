/* STATE/rounds/cohort.log: what has been decided about the open round, which is an admin's release and each
 * change of place in its cohort. The first record of a later round replaces it all. Once the run has started,
 * only the cohort worker may use the log. */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/store/records.h"
#include "server/store/state.h"

enum {
    FA_SPARE_PLACE_CHANGES = 1 << 16 /* changes that may wait to be logged, besides one for each place */
};

typedef struct {
    const fa_state *state;
    fa_records file;
    uint64_t round, intact_bytes; /* of what the file holds */
} fa_cohort_log;

typedef bool fa_decision_visitor(void *context, const Fedagg__Store__Decision *decision, fa_error *err);

/* The size beyond which a round's changes of place are not logged. */
uint64_t fa_cohort_log_limit(uint64_t places);

void fa_cohort_log_init(fa_cohort_log *log, const fa_state *state);
void fa_cohort_log_close(fa_cohort_log *log);

/* Checks the file, if there is one, and visits that round's decisions in order. Changes nothing. */
bool fa_cohort_log_load(fa_cohort_log *log, uint64_t round, fa_decision_visitor *visit, void *context,
                        fa_error *err);
bool fa_cohort_log_resume(fa_cohort_log *log, fa_error *err);

/* Appends the whole record or none of it, and leaves out one for a round that has been replaced. It is
 * durable after fa_records_commit. */
bool fa_cohort_log_append(fa_cohort_log *log, Fedagg__Store__Decision *decision, fa_error *err);
/* Appends and commits, or takes the record back. */
bool fa_cohort_log_store(fa_cohort_log *log, Fedagg__Store__Decision *decision, fa_error *err);
