/* The request for a round's result goes through three stages, under the run's lock.
 *
 *     AWAITED --(an admin submits a result)--> SUBMITTED --(the fold worker folds it)--> ADOPTED
 *
 * The fold worker leaves the round's buffered updates alone until ADOPTED, so admins may read them until
 * then. None of this is stored. The admin gets a receipt only after the version is published, so after a
 * crash the round either has been published or is requested again from its journal. */
#include "server/run/external_source.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "rpc/aggregator.h"
#include "server/round/metric_map.h"
#include "server/run/internal.h"

/* ---- The source, on the fold worker */

static void request_result(fa_run *run, uint64_t round)
{
    const fa_update_buffer *update_buffer = &run->combiner.update_buffer;
    uint64_t fingerprint = fa_update_buffer_fingerprint(update_buffer);
    fa_log(FA_LOG_INFO, "round %" PRIu64 " has closed with %zu update%s, and awaits an admin to publish it",
           round, update_buffer->count, update_buffer->count == 1 ? "" : "s");
    pthread_mutex_lock(&run->lock);
    run->external_request = (fa_external_request){
        .round = round, .fingerprint = fingerprint, .stage = FA_EXTERNAL_RESULT_AWAITED};
    pthread_mutex_unlock(&run->lock);
    fa_slot_announce(run->slot);
}

/* Answers the call that submitted a result, if one is waiting. */
static void settle(fa_next_version *next, const fa_error *why_not)
{
    fa_run *run = next->run;
    fa_external_request *request = &run->external_request;
    pthread_mutex_lock(&run->lock);
    fa_staged_update *result = request->result;
    request->result = NULL;
    if (request->stage == FA_EXTERNAL_RESULT_SUBMITTED) {
        request->stage = FA_EXTERNAL_RESULT_AWAITED;
    }
    pthread_mutex_unlock(&run->lock);
    if (!result) {
        return;
    }
    if (why_not) {
        *result->why_lost = *why_not;
        event_active(result->settled, 0, 0);
        fa_slot_announce(run->slot);
        return;
    }
    result->position = 1;
    event_active(result->settled, 0, 0);
    while (sem_wait(&result->released) != 0 && errno == EINTR) {
    }
    fa_request_free(result->request);
    fa_update_free(result);
}

static bool adopt(fa_next_version *next, fa_staged_update *result)
{
    fa_run *run = next->run;
    fa_external_request *request = &run->external_request;
    fa_error err;
    if (!fa_engine_fold_afresh(run->combiner.engine, &result, 1, &err)) {
        settle(next, &err);
        return false;
    }
    request->header_hash = result->meta.header_hash;
    request->digest = result->meta.digest;
    fa_update_meta metrics = result->meta;
    metrics.weight = 1; /* Its metrics count even if it has no tensors. */
    fa_tally_add(&request->metrics, &metrics);
    pthread_mutex_lock(&run->lock);
    request->stage = FA_EXTERNAL_RESULT_ADOPTED;
    pthread_mutex_unlock(&run->lock);
    return true;
}

static bool is_ready(fa_next_version *next)
{
    fa_run *run = next->run;
    if (run->external_request.round != next->round) {
        request_result(run, next->round);
        return false;
    }
    pthread_mutex_lock(&run->lock);
    fa_external_result_stage stage = run->external_request.stage;
    pthread_mutex_unlock(&run->lock);
    return stage == FA_EXTERNAL_RESULT_ADOPTED ||
           (stage == FA_EXTERNAL_RESULT_SUBMITTED && adopt(next, run->external_request.result));
}

/* The result's metrics come first, and replace the clients' means of the same names. */
static void merge_metrics(const fa_tally *own, Fedagg__V1__RoundSummary *summary, fa_metric_map *map)
{
    fa_metric_map_of_means(map, &summary->base, own);
    size_t count = own->metric_count;
    for (size_t i = 0; i < summary->n_metrics && count < FA_TALLY_METRICS; i++) {
        bool replaced = false;
        for (size_t k = 0; k < own->metric_count; k++) {
            replaced = replaced || strcmp(map->rows[k]->key, summary->metrics[i]->key) == 0;
        }
        if (!replaced) {
            map->rows[count++] = (fa_metric_entry *)summary->metrics[i];
        }
    }
    summary->metrics = (void *)map->rows;
    summary->n_metrics = count;
}

/* The record identifies the result, so that an admin who sends it again gets a receipt. */
static bool add_record(fa_next_version *next, Fedagg__Store__Round *record, fa_error *err)
{
    fa_external_request *request = &next->run->external_request;
    fa_metric_map metrics;
    merge_metrics(&request->metrics, record->summary, &metrics);
    record->ruling_hash = request->header_hash;
    record->ruling_digest = fa_digest_as_bytes(&request->digest);
    return fa_next_version_add_record(next, record, err);
}

static bool describe(fa_next_version *next, fa_error *err)
{
    return fa_next_version_describe(next, add_record, err);
}

/* An adopted result is the only update in the sums, so the aggregate source produces the values. If every
 * client has abstained, there is nothing to ask an admin about. */
fa_version_source fa_run_own_source(fa_run *run)
{
    fa_version_source source = fa_aggregate_source(NULL);
    if (run->combiner.rule->is_external && run->combiner.update_buffer.count > 0) {
        source.is_ready = is_ready;
        source.describe = describe;
        source.settle = settle;
    }
    return source;
}

/* ---- The admin's calls, on any thread */

bool fa_run_check_external(const fa_run *run, fa_error *err)
{
    return run->combiner.rule->is_external ||
           fa_fail(err, FA_INVALID, "this call needs a run with --aggregator external, and this one has %s",
                   run->options.aggregate.aggregator);
}

static bool is_requested(const fa_run *run)
{
    return run->external_request.round == run->round.version + 1;
}

bool fa_external_is_awaited(const fa_run *run)
{
    return is_requested(run) && run->external_request.stage == FA_EXTERNAL_RESULT_AWAITED;
}

bool fa_run_awaits_result(fa_run *run, fa_external_round *closed, uint64_t *updates)
{
    pthread_mutex_lock(&run->lock);
    bool awaited = fa_external_is_awaited(run);
    if (awaited) {
        *closed = (fa_external_round){run->external_request.round, run->external_request.fingerprint};
        *updates = run->combiner.update_buffer.count;
    }
    pthread_mutex_unlock(&run->lock);
    return awaited;
}

static fa_round_verdict locate(const fa_run *run, const fa_external_round *closed, fa_error *err)
{
    if (closed->round == 0 || closed->fingerprint == 0) {
        fa_fail(err, FA_MALFORMED, "expected the round and the seal that AwaitClose gave");
    } else if (closed->round <= run->round.version) {
        fa_fail(err, FA_STALE_ROUND, "version %" PRIu64 " has been published already", closed->round);
    } else if (run->round.state == FA_ROUND_FINISHED) {
        fa_fail(err, FA_RUN_FINISHED, "the run has finished, with version %" PRIu64, run->round.version);
    } else if (closed->round > run->round.version + 1) {
        fa_fail(err, FA_FUTURE_ROUND, "round %" PRIu64 " has not begun", closed->round);
    } else if (!is_requested(run)) {
        return FA_WAIT;
    } else if (closed->fingerprint != run->external_request.fingerprint) {
        fa_fail(err, FA_STALE_ROUND,
                "round %" PRIu64 " has closed with other updates than the seal stands for", closed->round);
    } else {
        return FA_PROCEED;
    }
    return FA_REFUSE;
}

static bool show(const fa_run *run, uint64_t index, fa_buffered_user *use, void *context, fa_error *err)
{
    const fa_update_buffer *update_buffer = &run->combiner.update_buffer;
    if (run->external_request.stage == FA_EXTERNAL_RESULT_ADOPTED) {
        return fa_fail(err, FA_STALE_ROUND, "version %" PRIu64 " is being published",
                       run->external_request.round);
    }
    if (index >= update_buffer->count) {
        return fa_fail(err, FA_INVALID, "expected an index below %zu, got %" PRIu64, update_buffer->count,
                       index);
    }
    use(context, update_buffer->updates[index]);
    return true;
}

fa_round_verdict fa_run_show_buffered(fa_run *run, const fa_external_round *closed, uint64_t index,
                                      fa_buffered_user *use, void *context, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_round_verdict verdict = locate(run, closed, err);
    if (verdict == FA_PROCEED && !show(run, index, use, context, err)) {
        verdict = FA_REFUSE;
    }
    pthread_mutex_unlock(&run->lock);
    return verdict;
}

static fa_round_verdict judge(const fa_run *run, const fa_update_meta *meta, uint64_t fingerprint,
                              bool knows_digest, fa_error *err)
{
    const Fedagg__Store__Round *record = fa_history_round(&run->history, meta->round);
    if (record && record->ruling_digest.len == sizeof meta->digest.bytes &&
        record->ruling_hash == meta->header_hash) {
        if (!knows_digest) {
            return FA_COMPARE;
        }
        if (memcmp(record->ruling_digest.data, meta->digest.bytes, sizeof meta->digest.bytes) == 0) {
            return FA_REPEAT;
        }
    }
    fa_round_verdict verdict = locate(run, &(fa_external_round){meta->round, fingerprint}, err);
    return verdict == FA_PROCEED && !fa_external_is_awaited(run) ? FA_WAIT : verdict;
}

fa_round_actions fa_run_precheck_result(fa_run *run, const fa_update_meta *meta, uint64_t fingerprint,
                                        bool knows_digest, fa_version **base, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_round_verdict verdict = judge(run, meta, fingerprint, knows_digest, err);
    if (base && verdict == FA_PROCEED) {
        *base = fa_version_retain(run->newest);
    }
    pthread_mutex_unlock(&run->lock);
    return (fa_round_actions){.verdict = verdict, .round = meta->round, .position = 1};
}

fa_round_actions fa_run_submit_result(fa_run *run, fa_staged_update *result, uint64_t fingerprint,
                                      fa_error *err)
{
    fa_round_actions actions = {.round = result->meta.round, .position = 1};
    pthread_mutex_lock(&run->lock);
    actions.verdict = judge(run, &result->meta, fingerprint, true, err);
    if (actions.verdict == FA_PROCEED) {
        run->external_request.stage = FA_EXTERNAL_RESULT_SUBMITTED;
        run->external_request.result = result;
        fa_fold_worker_close_round(&run->fold_worker);
    }
    pthread_mutex_unlock(&run->lock);
    return actions;
}
