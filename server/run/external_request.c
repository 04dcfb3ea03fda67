/* A referred round goes through three stages, under the run's lock.
 *
 *     AWAITED --(an admin's offer)--> OFFERED --(the fold thread folds it)--> ADOPTED, and then published
 *
 * The fold thread leaves the shelf alone until ADOPTED, so others may read it until then. None of this is
 * stored: a ruling's receipt follows its version, whose record remembers the ruling, so after a crash the
 * round either is published or is referred again from its journal. */
#include "server/run/external_request.h"

#include <inttypes.h>
#include <string.h>

#include "server/aggregate/rules/external.h"
#include "server/run/internal.h"

bool fa_run_check_refers(const fa_run *run, fa_error *err)
{
    return run->combiner.rule == &fa_rule_external ||
           fa_fail(err, FA_INVALID, "this call needs a run with --aggregator external, and this one has %s",
                   run->config.aggregator);
}

static bool is_at_hand(const fa_run *run)
{
    return run->referral.round == run->round.version + 1;
}

bool fa_referral_is_awaited(const fa_run *run)
{
    return is_at_hand(run) && run->referral.stage == FA_RULING_AWAITED;
}

bool fa_run_referred(fa_run *run, fa_docket *docket, uint64_t *updates)
{
    pthread_mutex_lock(&run->lock);
    bool awaited = fa_referral_is_awaited(run);
    if (awaited) {
        *docket = (fa_docket){run->referral.round, run->referral.seal};
        *updates = run->combiner.shelf.count;
    }
    pthread_mutex_unlock(&run->lock);
    return awaited;
}

static fa_verdict locate(const fa_run *run, const fa_docket *docket, fa_error *err)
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
    } else if (docket->seal != run->referral.seal) {
        fa_fail(err, FA_STALE_ROUND,
                "round %" PRIu64 " has closed with other updates than the seal stands for", docket->round);
    } else {
        return FA_PROCEED;
    }
    return FA_REFUSE;
}

static bool show(const fa_run *run, uint64_t index, fa_shelved_user *use, void *context, fa_error *err)
{
    const fa_shelf *shelf = &run->combiner.shelf;
    if (run->referral.stage == FA_RULING_ADOPTED) {
        return fa_fail(err, FA_STALE_ROUND, "version %" PRIu64 " is being published", run->referral.round);
    }
    if (index >= shelf->count) {
        return fa_fail(err, FA_INVALID, "expected an index below %zu, got %" PRIu64, shelf->count, index);
    }
    use(context, shelf->updates[index]);
    return true;
}

fa_verdict fa_run_show_shelved(fa_run *run, const fa_docket *docket, uint64_t index, fa_shelved_user *use,
                               void *context, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_verdict verdict = locate(run, docket, err);
    if (verdict == FA_PROCEED && !show(run, index, use, context, err)) {
        verdict = FA_REFUSE;
    }
    pthread_mutex_unlock(&run->lock);
    return verdict;
}

static fa_verdict judge(const fa_run *run, const fa_claim *claim, uint64_t seal, bool knows_digest,
                        fa_error *err)
{
    const Fedagg__Store__Round *record = fa_history_round(&run->history, claim->round);
    if (record && record->ruling_digest.len == sizeof claim->digest.bytes &&
        record->ruling_hash == claim->header_hash) {
        if (!knows_digest) {
            return FA_COMPARE;
        }
        if (memcmp(record->ruling_digest.data, claim->digest.bytes, sizeof claim->digest.bytes) == 0) {
            return FA_REPEAT;
        }
    }
    fa_verdict verdict = locate(run, &(fa_docket){claim->round, seal}, err);
    return verdict == FA_PROCEED && !fa_referral_is_awaited(run) ? FA_HOLD : verdict;
}

fa_actions fa_run_knock_ruling(fa_run *run, const fa_claim *claim, uint64_t seal, bool knows_digest,
                               fa_version **base, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_verdict verdict = judge(run, claim, seal, knows_digest, err);
    if (base && verdict == FA_PROCEED) {
        *base = fa_version_retain(run->newest);
    }
    pthread_mutex_unlock(&run->lock);
    return (fa_actions){.verdict = verdict, .round = claim->round, .position = 1};
}

fa_actions fa_run_offer_ruling(fa_run *run, fa_update *ruling, uint64_t seal, fa_error *err)
{
    fa_actions actions = {.round = ruling->claim.round, .position = 1};
    pthread_mutex_lock(&run->lock);
    actions.verdict = judge(run, &ruling->claim, seal, true, err);
    if (actions.verdict == FA_PROCEED) {
        run->referral.stage = FA_RULING_OFFERED;
        run->referral.ruling = ruling;
        fa_folder_close_round(&run->folder);
    }
    pthread_mutex_unlock(&run->lock);
    return actions;
}
