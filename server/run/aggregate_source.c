/* The usual source of a version: the round's updates, combined by the run's rule. Its context is the
 * fa_merged_round, or NULL for the run's own sums. */
#include "core/checked.h"
#include "core/clock.h"
#include "server/round/metric_map.h"
#include "server/run/internal.h"
#include "server/store/delta.h"

/* The tally does not change between the round's close and its publication, so it is read without the lock. */
static bool produce(fa_next_version *next, fa_error *err)
{
    const fa_merged_round *merged = next->source.context;
    fa_run *run = next->run;
    fa_closing_target target = {next->number, next->notes, next->writer};
    return fa_account_charge(&run->account, next->number, err) &&
           (merged ? fa_combiner_finish_merged(&run->combiner, merged->sums, &run->round.tally, &target, err)
                   : fa_batch_finish_round(run, &run->fold_worker.batch, &target, err));
}

static bool describe_round(fa_next_version *next, uint64_t clipped, uint64_t ledger_bytes,
                           fa_record_adder *add, fa_error *err)
{
    fa_run *run = next->run;
    const fa_round *round = &run->round;
    const fa_tally *tally = &round->tally;
    const fa_update_buffer *buffer = &run->combiner.update_buffer;
    fa_metric_map metrics;
    const char *missing[FA_LISTED_MISSING], *left_out[FA_LISTED_MISSING], *sole_metrics[FA_TALLY_METRICS];

    pthread_mutex_lock(&run->lock);
    Fedagg__V1__RoundSummary summary = FEDAGG__V1__ROUND_SUMMARY__INIT;
    summary.round = round->version + 1;
    summary.accepted = tally->accepted;
    summary.abstained = tally->abstained;
    summary.relays = tally->relays;
    summary.relayed = tally->relayed;
    summary.weight = tally->weight;
    summary.n_metrics = tally->metric_count;
    summary.metrics = fa_metric_map_of_means(&metrics, &summary.base, tally);
    summary.sole_client = (char *)fa_tally_sole_client(tally);
    summary.n_sole_metrics = fa_tally_sole_metrics(tally, sole_metrics);
    summary.sole_metrics = (char **)sole_metrics;
    summary.seconds = fa_seconds(round->elapsed);
    summary.payload_bytes = tally->payload_bytes;
    summary.clipped = clipped;
    summary.closed_by_admin =
        round->ending != FA_ENDING_BY_RULES && run->controller.controls->closed_round == summary.round;
    summary.timed_out = !summary.closed_by_admin && tally->accepted < round->rules.clients_per_round;
    summary.n_missing = fa_participants_list_awaited(&round->participants, missing, FA_LISTED_MISSING);
    summary.missing = (char **)missing;
    summary.missing_count = round->participants.awaited_count;
    summary.n_left_out = fa_update_buffer_list_left_out(buffer, left_out, FA_COUNT(left_out));
    summary.left_out = (char **)left_out;
    summary.left_out_count = buffer->left_out;
    summary.mean_staleness = (double)round->total_staleness / (double)fa_max(tally->accepted, 1);
    summary.max_staleness = round->most_staleness;
    fa_admission_summarize(&run->admission, &summary);
    if (run->combiner.rule->describe_round) {
        run->combiner.rule->describe_round(run->combiner.context.state, &summary);
    }
    if (run->collection->describe_round) {
        run->collection->describe_round(run, &summary);
    }

    Fedagg__Store__Round record = FEDAGG__STORE__ROUND__INIT;
    record.summary = &summary;
    record.ledger_bytes = ledger_bytes;
    fa_privacy_record(run, &record);
    bool ok = add(next, &record, err);
    pthread_mutex_unlock(&run->lock);
    return ok;
}

bool fa_next_version_describe(fa_next_version *next, fa_record_adder *add, fa_error *err)
{
    uint64_t ledger_bytes;
    return fa_journal_end_round(&next->run->journal, &ledger_bytes, err) &&
           describe_round(next, next->run->combiner.clipped, ledger_bytes, add, err);
}

static bool describe(fa_next_version *next, fa_error *err)
{
    const fa_merged_round *merged = next->source.context;
    return merged
               ? describe_round(next, merged->clipped, merged->ledger_bytes, fa_next_version_add_record, err)
               : fa_next_version_describe(next, fa_next_version_add_record, err);
}

static const void *part_of_delta(void *optimizer, const fa_entry *entry, fa_error *err)
{
    (void)err;
    return fa_optimizer_delta(optimizer) + entry->delta_offset;
}

static bool save_deltas(fa_next_version *next, const fa_state *state, fa_error *err)
{
    return fa_delta_save(state, next->schema, next->number, part_of_delta, next->run->combiner.optimizer,
                         err);
}

fa_version_source fa_aggregate_source(fa_merged_round *merged)
{
    return (fa_version_source){
        .produce = produce, .describe = describe, .save_deltas = save_deltas, .context = merged};
}
