/* A referred round goes through three stages, under the run's lock.
 *
 *     AWAITED --(an admin's offer)--> OFFERED --(the fold worker folds it)--> ADOPTED, and then published
 *
 * The fold worker leaves the shelf alone until ADOPTED, so others may read it until then. None of this is
 * stored: a ruling's receipt follows its version, whose record remembers the ruling, so after a crash the
 * round either is published or is referred again from its journal. */
#include "server/run/external_request.h"

#include <inttypes.h>
#include <string.h>

#include "server/aggregate/rules/external.h"
#include "server/run/internal.h"

bool fa_run_check_refers(const fa_run *run, fa_error *err)
{
    return run->combiner.rule->is_external ||
           fa_fail(err, FA_INVALID, "this call needs a run with --aggregator external, and this one has %s",
                   run->config.aggregate.aggregator);
}

static bool is_at_hand(const fa_run *run)
{
    return run->external_request.round == run->round.version + 1;
}

bool fa_external_is_awaited(const fa_run *run)
{
    return is_at_hand(run) && run->external_request.stage == FA_EXTERNAL_RESULT_AWAITED;
}

bool fa_run_referred(fa_run *run, fa_external_round *docket, uint64_t *updates)
{
    pthread_mutex_lock(&run->lock);
    bool awaited = fa_external_is_awaited(run);
    if (awaited) {
        *docket = (fa_external_round){run->external_request.round, run->external_request.seal};
        *updates = run->combiner.update_buffer.count;
    }
    pthread_mutex_unlock(&run->lock);
    return awaited;
}

static fa_verdict locate(const fa_run *run, const fa_external_round *docket, fa_error *err)
{
    if (docket->round == 0 || docket->seal == 0) {
        fa_fail(err, FA_MALFORMED, "expected the round and the seal that AwaitClose gave");
    } else if (docket->round <= run->round.version) {
        fa_fail(err, FA_STALE_ROUND, "version %" PRIu64 " has been published already", docket->round);
    } else if (run->round.state == FA_ROUND_FINISHED) {
        fa_fail(err, FA_RUN_FINISHED, "the run has finished, with version %" PRIu64, run->round.version);
    } else if (docket->round > run->round.version + 1) {
        fa_fail(err, FA_FUTURE_ROUND, "round %" PRIu64 " has not begun", docket->round);
    } else if (!is_at_hand(run)) {
        return FA_HOLD;
    } else if (docket->seal != run->external_request.seal) {
        fa_fail(err, FA_STALE_ROUND,
                "round %" PRIu64 " has closed with other updates than the seal stands for", docket->round);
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

fa_verdict fa_run_show_buffered(fa_run *run, const fa_external_round *docket, uint64_t index,
                                fa_buffered_user *use, void *context, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_verdict verdict = locate(run, docket, err);
    if (verdict == FA_PROCEED && !show(run, index, use, context, err)) {
        verdict = FA_REFUSE;
    }
    pthread_mutex_unlock(&run->lock);
    return verdict;
}

static fa_verdict judge(const fa_run *run, const fa_update_meta *meta, uint64_t seal, bool knows_digest,
                        fa_error *err)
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
    fa_verdict verdict = locate(run, &(fa_external_round){meta->round, seal}, err);
    return verdict == FA_PROCEED && !fa_external_is_awaited(run) ? FA_HOLD : verdict;
}

fa_actions fa_run_precheck_result(fa_run *run, const fa_update_meta *meta, uint64_t seal, bool knows_digest,
                                  fa_version **base, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_verdict verdict = judge(run, meta, seal, knows_digest, err);
    if (base && verdict == FA_PROCEED) {
        *base = fa_version_retain(run->newest);
    }
    pthread_mutex_unlock(&run->lock);
    return (fa_actions){.verdict = verdict, .round = meta->round, .position = 1};
}

fa_actions fa_run_submit_result(fa_run *run, fa_staged_update *result, uint64_t seal, fa_error *err)
{
    fa_actions actions = {.round = result->meta.round, .position = 1};
    pthread_mutex_lock(&run->lock);
    actions.verdict = judge(run, &result->meta, seal, true, err);
    if (actions.verdict == FA_PROCEED) {
        run->external_request.stage = FA_EXTERNAL_RESULT_SUBMITTED;
        run->external_request.result = result;
        fa_fold_worker_close_round(&run->fold_worker);
    }
    pthread_mutex_unlock(&run->lock);
    return actions;
}
