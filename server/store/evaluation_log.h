/* STATE/rounds/evaluations.log: each report as it counts, and each conclusion. A restart plays them through
 * the evaluation scheduler again. Only the thread that concludes evaluations writes the file. Other threads
 * read the recent conclusions under the run's lock. */
#pragma once

#include "fedagg/store/store.pb-c.h"
#include "server/round/evaluation/evaluations.h"
#include "server/store/records.h"
#include "server/store/state.h"

enum {
    FA_RECENT_EVALUATIONS = 100
};

typedef struct {
    const fa_state *state;
    fa_records file;
    uint64_t intact_bytes;                               /* that others may read */
    Fedagg__Store__Event *recent[FA_RECENT_EVALUATIONS]; /* conclusion n is at n % FA_RECENT_EVALUATIONS */
    uint64_t conclusions;
    uint64_t last_round, stalled_limit; /* of the last early stop, or 0 */
    bool is_behind;                     /* the last conclusion is not on disk yet */
    const Fedagg__Store__Event *unappended;
} fa_evaluation_log;

void fa_evaluation_log_init(fa_evaluation_log *log, const fa_state *state);
void fa_evaluation_log_close(fa_evaluation_log *log);

/* Changes no file. */
bool fa_evaluation_log_load(fa_evaluation_log *log, fa_evaluations *evaluations, uint64_t now, fa_error *err);
bool fa_evaluation_log_resume(fa_evaluation_log *log, fa_error *err);

/* Appends the whole record or none of it. It is durable after fa_records_commit. */
bool fa_evaluation_log_append_report(fa_evaluation_log *log, Fedagg__V1__ClientRecord *report, fa_error *err);

/* The conclusion of a ripe evaluation. */
Fedagg__Store__Event *fa_evaluation_describe(const fa_evaluations *evaluations,
                                             const fa_evaluation *evaluation, fa_error *err);
/* What a stored conclusion, which must have a summary, means for that goal. */
void fa_conclusion_read(const Fedagg__Store__Conclusion *stored, const fa_goal *goal, fa_conclusion *read);
/* Takes a conclusion, and touches no file. Catch up before the next one, and before a commit. */
void fa_evaluation_log_conclude(fa_evaluation_log *log, Fedagg__Store__Event *event);
bool fa_evaluation_log_catch_up(fa_evaluation_log *log, fa_error *err);

/* Checks a report, and reads it as metadata that borrows from it and from `metrics`. */
bool fa_report_read(const Fedagg__V1__ClientRecord *report, fa_update_meta *meta,
                    fa_metric metrics[FA_MAX_METRICS], fa_error *err);
