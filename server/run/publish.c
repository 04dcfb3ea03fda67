/* The end of a round. The version's rename is the one step that commits it: the ledger, the optimiser's
 * state and the history go to disk before, and the journal is removed after, so a crash on either side leaves
 * a whole round. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "server/relay/following.h"
#include "server/run/internal.h"
#include "server/store/link.h"

/* The tally stands still from the round's close until its version has been published. */
static bool combine(fa_run *run, fa_publication *next, fa_error *err)
{
    size_t size = run->schema->count * sizeof *next->notes;
    next->notes = next->notes ? next->notes : malloc(size);
    if (!next->notes) {
        return fa_fail_memory(err);
    }
    memcpy(next->notes, run->newest->notes, size);
    if (run->controller.rollback.source) {
        fa_rollback_restore(run, next->number, next->notes);
        next->combined = true;
        return true;
    }
    next->combined = fa_account_charge(&run->account, next->number, err) &&
                     fa_combiner_finish(&run->combiner, &run->round.tally, next->number, next->notes, err);
    return next->combined;
}

ProtobufCBinaryData fa_publish_changes(const fa_run *run, const fa_tensor_notes *notes, uint64_t number,
                                       uint8_t *bits)
{
    size_t size = fa_divide_up(run->schema->count, 8);
    memset(bits, 0, size);
    for (size_t i = 0; i < run->schema->count; i++) {
        bits[i / 8] |= (uint8_t)((notes[i].changed_in == number) << i % 8);
    }
    return (ProtobufCBinaryData){size, bits};
}

bool fa_publish_describe(fa_run *run, fa_publication *next, fa_error *err)
{
    uint8_t changed[FA_MAX_TENSORS / 8];
    ProtobufCBinaryData bits = fa_publish_changes(run, next->notes, next->number, changed);
    if (run->controller.rollback.source) {
        next->record = fa_rollback_describe(run, bits, err);
        return next->record != NULL;
    }
    uint64_t ledger_bytes;
    if (!fa_journal_end_round(&run->journal, &ledger_bytes, err)) {
        return false;
    }
    fa_left_out left_out = {.count = run->combiner.update_buffer.left_out};
    left_out.listed = fa_update_buffer_list_left_out(&run->combiner.update_buffer, left_out.names,
                                                     FA_COUNT(left_out.names));
    pthread_mutex_lock(&run->lock);
    next->record = fa_history_describe(&run->round, &left_out, ledger_bytes, bits, err);
    if (next->record) {
        next->record->round->summary->clipped = run->combiner.clipped;
        if (run->round.ending == FA_ENDING_EARLY) {
            next->record->round->summary->closed_by_admin = true;
            next->record->round->summary->timed_out = false;
        }
        fa_privacy_record(run, next->record->round);
        fa_admission_summarize(&run->admission, next->record->round->summary);
    }
    pthread_mutex_unlock(&run->lock);
    next->record = fa_external_result_annotate(&run->external_request, next->record, err);
    return next->record != NULL;
}

static bool attempt(fa_run *run, fa_publication *next, fa_error *err)
{
    if (!fa_controller_mend_file(run, err) || (!next->combined && !combine(run, next, err)) ||
        (!next->record && !fa_publish_describe(run, next, err))) {
        return false;
    }
    next->has_optimizer_state =
        next->has_optimizer_state || fa_optimizer_save(run->combiner.optimizer, next->number, err);
    if (!next->has_optimizer_state) {
        return false;
    }
    next->recorded = next->recorded || fa_history_append(&run->history, next->record, err);
    next->version =
        next->recorded ? fa_version_save(&run->host->state, run->schema, next->number, err) : NULL;
    return next->version != NULL;
}

static bool fail_stuck(fa_run *run, uint64_t number, fa_error *err)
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
    return false;
}

void fa_publication_clear(fa_publication *publication)
{
    free(publication->notes);
    fedagg__store__event__free_unpacked(publication->record, NULL);
    *publication = (fa_publication){0};
}

void fa_publish_link(const fa_run *run, uint64_t newest)
{
    fa_error err;
    if (!fa_link_set(&run->host->state, FA_LATEST, newest, &err)) {
        fa_log(FA_LOG_WARNING, "%s", err.message);
    }
}

void fa_publish_conclude(fa_run *run, fa_version *version, Fedagg__Store__Event *record)
{
    uint64_t number = version->number;
    fa_publish_link(run, number);
    fa_combiner_begin_round(&run->combiner);
    fa_journal_begin_round(&run->journal, number + 1);
    fa_coordinator_publish(run, version, record);

    /* Nobody need wait for these. */
    fa_journal_discard(&run->journal, number + 1, 0);
    fa_run_drop_stale_uploads(run);
}

bool fa_publish(fa_run *run, fa_error *err)
{
    run->publication.number = run->newest->number + 1;
    if ((run->following && !fa_following_prepare(run, err)) || !attempt(run, &run->publication, err)) {
        return fail_stuck(run, run->publication.number, err);
    }
    fa_publication next = run->publication;
    run->publication = (fa_publication){0};
    next.version->notes = next.notes;
    fa_publish_conclude(run, next.version, next.record);
    return true;
}
