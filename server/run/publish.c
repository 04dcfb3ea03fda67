/* The end of a round. The version's rename is the one step that commits it: the ledger and the history go to
 * disk before, and the journal is removed after, so a crash on either side leaves a whole round. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "server/run/parts.h"

#define RETRY_INTERVAL FA_SECOND

/* What has been achieved so far, which a second attempt does not repeat. */
typedef struct {
    uint64_t number;
    bool recorded;
    fa_tensor_notes *notes;
    Fedagg__Store__Event *record;
    fa_version *version;
} publication;

static bool average(fa_run *run, publication *next, fa_error *err)
{
    size_t size = run->schema->count * sizeof *next->notes;
    next->notes = malloc(size);
    if (!next->notes) {
        return fa_fail_memory(err);
    }
    memcpy(next->notes, run->newest->notes, size);
    fa_engine_finish(run->engine, next->number, next->notes);
    return true;
}

static bool describe(fa_run *run, publication *next, fa_error *err)
{
    uint64_t ledger_bytes;
    if (!fa_journal_end_round(&run->journal, &ledger_bytes, err)) {
        return false;
    }
    uint8_t changed[FA_MAX_TENSORS / 8] = {0};
    for (size_t i = 0; i < run->schema->count; i++) {
        changed[i / 8] |= (uint8_t)((next->notes[i].changed_in == next->number) << i % 8);
    }
    ProtobufCBinaryData bits = {fa_divide_up(run->schema->count, 8), changed};
    pthread_mutex_lock(&run->lock);
    next->record = fa_history_describe(&run->round, ledger_bytes, bits, err);
    pthread_mutex_unlock(&run->lock);
    return next->record != NULL;
}

static bool attempt(fa_run *run, publication *next, fa_error *err)
{
    if ((!next->notes && !average(run, next, err)) || (!next->record && !describe(run, next, err))) {
        return false;
    }
    next->recorded = next->recorded || fa_history_append(&run->history, next->record, err);
    next->version =
        next->recorded ? fa_version_save(&run->host->state, run->schema, next->number, err) : NULL;
    return next->version != NULL;
}

/* Returns whether to try again. */
static bool wait_to_retry(fa_run *run, uint64_t number, fa_error *err)
{
    fa_fail(err, FA_STORAGE_FAILED, "the server cannot publish version %" PRIu64 ": %s", number,
            err->message);
    pthread_mutex_lock(&run->lock);
    bool is_news = strcmp(run->stuck.message, err->message) != 0;
    run->stuck = *err;
    pthread_mutex_unlock(&run->lock);
    if (is_news) {
        fa_log(FA_LOG_ERROR, "%s; it keeps trying", err->message);
    }
    fa_monitor_enter(&run->folder.monitor);
    uint64_t deadline = fa_now() + RETRY_INTERVAL;
    bool was_stopping = run->folder.stopping;
    while (!run->folder.stopping && fa_now() < deadline) {
        fa_monitor_wait_until(&run->folder.monitor, deadline);
    }
    fa_monitor_leave(&run->folder.monitor);
    return !was_stopping;
}

void fa_publish_link(const fa_run *run, uint64_t newest)
{
    fa_error err;
    if (!fa_version_link(&run->host->state, FA_LATEST, newest, &err)) {
        fa_log(FA_LOG_WARNING, "%s", err.message);
    }
}

bool fa_publish(fa_run *run, fa_error *err)
{
    publication next = {.number = run->newest->number + 1};
    while (!attempt(run, &next, err)) {
        if (!wait_to_retry(run, next.number, err)) {
            free(next.notes);
            fedagg__store__event__free_unpacked(next.record, NULL);
            return false;
        }
    }
    next.version->notes = next.notes;
    fa_publish_link(run, next.number);
    fa_aggregate_reset(&run->aggregate);
    fa_journal_begin_round(&run->journal, next.number + 1);
    fa_coordinator_publish(run, next.version, next.record);

    /* Nobody need wait for these. */
    fa_journal_discard(&run->journal, next.number + 1, 0);
    fa_parking_evict(&run->parking, 0, next.number + 1);
    return true;
}
