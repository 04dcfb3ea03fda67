#include "server/store/cohort_log.h"

#include <inttypes.h>

#include "core/checked.h"

static fa_path log_path(const fa_state *state)
{
    return fa_path_of("%s/cohort.log", state->rounds.text);
}

uint64_t fa_cohort_log_limit(uint64_t places)
{
    return 32 * FA_MIB + places * FA_KIB;
}

void fa_cohort_log_init(fa_cohort_log *log, const fa_state *state)
{
    *log = (fa_cohort_log){.state = state, .file = FA_RECORDS_CLOSED};
}

void fa_cohort_log_close(fa_cohort_log *log)
{
    fa_records_close(&log->file);
}

typedef struct {
    fa_cohort_log *log;
    uint64_t round;
    fa_decision_visitor *visit;
    void *context;
} cohort_loading;

static bool load_decision(void *context, void **message, fa_error *err)
{
    const cohort_loading *self = context;
    const Fedagg__Store__Decision *decision = *message;
    if (!fa_check_format(decision->format, FA_STATE_FORMAT, err)) {
        return false;
    }
    if (decision->round > self->round) {
        return fa_fail(err, FA_CORRUPT, "it records round %" PRIu64 ", but %s is missing", decision->round,
                       fa_model_path(self->log->state, decision->round - 1).text);
    }
    self->log->round = decision->round;
    return decision->round < self->round || self->visit(self->context, decision, err);
}

bool fa_cohort_log_load(fa_cohort_log *log, uint64_t round, fa_decision_visitor *visit, void *context,
                        fa_error *err)
{
    fa_path path = log_path(log->state);
    fa_records_reading reading = {.salt = log->state->salt,
                                  .type = &fedagg__store__decision__descriptor,
                                  .visit_message = load_decision,
                                  .context = &(cohort_loading){log, round, visit, context}};
    if (!fa_records_read(&path, &reading, err)) {
        return err->code == FA_NOT_FOUND;
    }
    log->intact_bytes = reading.size;
    return true;
}

bool fa_cohort_log_resume(fa_cohort_log *log, fa_error *err)
{
    fa_path path = log_path(log->state);
    return fa_records_resume(&log->file, &path, log->state->salt, log->intact_bytes, err) &&
           fa_fs_sync_directory(log->state->rounds.text, err);
}

bool fa_cohort_log_append(fa_cohort_log *log, Fedagg__Store__Decision *decision, fa_error *err)
{
    if (decision->round < log->round) {
        return true;
    }
    if (decision->round > log->round) {
        fa_records_rewind(&log->file, 0);
        log->round = decision->round;
    }
    decision->format = FA_STATE_FORMAT;
    return fa_records_add(&log->file, &decision->base, false, err);
}

bool fa_cohort_log_store(fa_cohort_log *log, Fedagg__Store__Decision *decision, fa_error *err)
{
    uint64_t size = decision->round == log->round ? log->file.size : 0;
    if (fa_cohort_log_append(log, decision, err) && fa_records_commit(&log->file, err)) {
        return true;
    }
    fa_records_rewind(&log->file, size);
    return false;
}
