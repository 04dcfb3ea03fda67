/* Applies the privacy budget to a run: it limits the number of rounds, and each round's record says what was
 * spent. */

#include "core/checked.h"
#include "server/aggregate/privacy/options.h"
#include "server/run/internal.h"

bool fa_privacy_recover(fa_run *run, fa_error *err)
{
    const fa_round *round = &run->round;
    const Fedagg__Store__Round *newest = fa_history_round(&run->history, round->version);
    if (!fa_account_load(&run->account, &run->options.aggregate.privacy, &run->slot->state,
                         newest ? newest->charges : 0, err)) {
        return false;
    }
    if (!fa_is_private(&run->options.aggregate.privacy)) {
        return true;
    }
    /* A round that a crash cut off after its charge must be paid for again, if it still can be. */
    uint64_t last = round->version + fa_account_rounds_left(&run->account);
    if (round->rules.rounds == 0 || last < round->rules.rounds) {
        fa_coordinator_step(
            run, (fa_round_event){FA_EVENT_SET_LENGTH, .rounds = last, .is_over = last == round->version},
            NULL);
    }
    return true;
}

uint64_t fa_privacy_last_round(const fa_run *run, uint64_t version)
{
    uint64_t rounds = run->options.rounds;
    if (!fa_is_private(&run->options.aggregate.privacy)) {
        return rounds;
    }
    uint64_t last = fa_max(version, run->account.paid_version) + fa_account_rounds_left(&run->account);
    return rounds == 0 ? last : fa_min(rounds, last);
}

void fa_privacy_record(const fa_run *run, Fedagg__Store__Round *record)
{
    record->charges = run->account.charges;
    record->summary->epsilon = fa_account_epsilon(&run->account);
}

void fa_privacy_review_precheck(const fa_run *run, bool knows_digest, fa_round_actions *actions,
                                fa_error *err)
{
    if (!fa_is_private(&run->options.aggregate.privacy)) {
        return;
    }
    bool was_counted = actions->position > 0;
    if (was_counted && !knows_digest) {
        /* Anybody may precheck under another's name. If a header that differs from the counted one were
         * refused sooner than one that matches, a guess at that client's weight or metrics could be tested.
         */
        actions->verdict = FA_COMPARE;
    } else if (!was_counted && run->round.state == FA_ROUND_FINISHED) {
        /* Only a spent budget can end a run at version 0, where the round has no last round to name. */
        actions->verdict = FA_REFUSE;
        fa_fail(err, FA_RUN_FINISHED, "the run has finished, and takes no more updates");
    }
}
