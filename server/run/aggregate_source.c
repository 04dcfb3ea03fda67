/* The usual source of a version: the round's updates, combined by the run's rule. Its context is the
 * fa_merged_round, or NULL for the run's own sums. */
#include "server/run/internal.h"

/* The tally does not change between the round's close and its publication, so it is read without the lock. */
static bool produce(void *context, fa_next_version *next, fa_error *err)
{
    const fa_merged_round *merged = context;
    fa_run *run = next->run;
    const fa_tally *tally = &run->round.tally;
    return fa_account_charge(&run->account, next->number, err) &&
           (merged ? fa_combiner_finish_merged(&run->combiner, merged->sums, tally, next->number, next->notes,
                                               err)
                   : fa_combiner_finish(&run->combiner, tally, next->number, next->notes, err));
}

static Fedagg__Store__Event *describe_round(fa_run *run, uint64_t clipped, uint64_t ledger_bytes,
                                            fa_error *err)
{
    const fa_update_buffer *buffer = &run->combiner.update_buffer;
    fa_left_out left_out = {.count = buffer->left_out};
    left_out.listed = fa_update_buffer_list_left_out(buffer, left_out.names, FA_COUNT(left_out.names));
    pthread_mutex_lock(&run->lock);
    Fedagg__Store__Event *event = fa_history_describe(&run->round, &left_out, ledger_bytes, err);
    if (event) {
        Fedagg__V1__RoundSummary *summary = event->round->summary;
        summary->clipped = clipped;
        summary->closed_by_admin = run->round.ending != FA_ENDING_BY_RULES &&
                                   run->controller.controls->closed_round == summary->round;
        summary->timed_out = summary->timed_out && !summary->closed_by_admin;
        fa_privacy_record(run, event->round);
        fa_admission_summarize(&run->admission, summary);
    }
    pthread_mutex_unlock(&run->lock);
    return event;
}

Fedagg__Store__Event *fa_aggregate_source_describe(const fa_next_version *next, fa_error *err)
{
    uint64_t ledger_bytes;
    return fa_journal_end_round(&next->run->journal, &ledger_bytes, err)
               ? describe_round(next->run, next->run->combiner.clipped, ledger_bytes, err)
               : NULL;
}

static bool describe(void *context, fa_next_version *next, fa_error *err)
{
    const fa_merged_round *merged = context;
    Fedagg__Store__Event *event = merged
                                      ? describe_round(next->run, merged->clipped, merged->ledger_bytes, err)
                                      : fa_aggregate_source_describe(next, err);
    bool ok = event && fa_next_version_add_record(next, event->round, err);
    fedagg__store__event__free_unpacked(event, NULL);
    return ok;
}

fa_version_source fa_aggregate_source(fa_merged_round *merged)
{
    return (fa_version_source){merged, .produce = produce, .describe = describe};
}
