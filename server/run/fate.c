/* What has become of an update that has a receipt, as far as the recent receipts and summaries tell. */
#include "server/round/eligibility.h"
#include "server/run/internal.h"

/* A round that was rolled back, or that a relay was late with, is published with no updates. */
static bool was_emptied(const fa_run *run, uint64_t number)
{
    const Fedagg__Store__Round *record = fa_history_round(&run->history, number);
    return record && record->summary->accepted == 0;
}

/* Whether every receipt for that round is still here. */
static bool is_remembered(const fa_run *run, uint64_t number)
{
    uint64_t rounds = run->topology->may_lack_old_receipts ? 1 : FA_REMEMBERED_ROUNDS - 1;
    return number > run->round.version || run->round.version - number < rounds;
}

static Fedagg__V1__Fate__State state_of(const fa_run *run, uint64_t version, bool has_receipt)
{
    const fa_round *round = &run->round;
    if (version > round->version && round->state == FA_ROUND_FINISHED) {
        return FEDAGG__V1__FATE__STATE__DROPPED;
    }
    if (!has_receipt && fa_round_takes(round, version)) {
        return FEDAGG__V1__FATE__STATE__LOST;
    }
    if (version > round->version) { /* even with no receipt, since the round may yet open again */
        return FEDAGG__V1__FATE__STATE__PENDING;
    }
    if (was_emptied(run, version)) {
        return FEDAGG__V1__FATE__STATE__DROPPED;
    }
    if (has_receipt) {
        return FEDAGG__V1__FATE__STATE__PUBLISHED;
    }
    return is_remembered(run, version) ? FEDAGG__V1__FATE__STATE__DROPPED
                                       : FEDAGG__V1__FATE__STATE__FORGOTTEN;
}

bool fa_run_fate(fa_run *run, const char *client, uint64_t pushed_round, Fedagg__V1__Fate *fate,
                 fa_error *err)
{
    fedagg__v1__fate__init(fate);
    fate->run_id = run->slot->state.run_id.text;
    pthread_mutex_lock(&run->lock);
    const fa_remembered_receipt *receipt = fa_round_receipt(&run->round, client, pushed_round);
    fate->version = pushed_round + (receipt ? receipt->staleness : 0);
    fate->state = state_of(run, fate->version, receipt != NULL);
    bool ok = run->round.state == FA_ROUND_FINISHED || fa_run_admits(run, err);
    pthread_mutex_unlock(&run->lock);
    return ok;
}
