/* Finishes a secure round, on the fold worker. The round has accepted every masked upload, but only those of
 * the groups that were summed count. The others are taken out of the ledger, the tally and the receipts, so
 * that the history, the fates and a relay's sum need know nothing of groups.
 *
 * A group that has ended never changes, and only this thread ends a round, so the masks are worked out
 * without the lock. */
#include <inttypes.h>
#include <stdlib.h>

#include "server/run/secure/internal.h"

static bool counts(void *context, const fa_update_meta *meta)
{
    fa_run *run = context;
    pthread_mutex_lock(&run->lock);
    const fa_group *group = fa_groups_of(&fa_secure_of(run)->round->groups, meta->client);
    bool is_summed = group && group->attempt == meta->attempt && group->phase == FA_GROUP_SUMMED &&
                     fa_group_find(group, meta->client)->answered[FA_GROUP_UPLOAD];
    pthread_mutex_unlock(&run->lock);
    return is_summed || meta->attempt == 0;
}

static bool count_again(void *run, const fa_ledger_entry *entry, fa_error *err)
{
    fa_round_event event = {FA_EVENT_RESTORE_UPDATE, .meta = &entry->meta, .position = entry->position};
    return fa_coordinator_step(run, event, err).verdict != FA_REFUSE;
}

static bool recount(fa_run *run, uint64_t number, fa_error *err)
{
    uint64_t bytes;
    if (!fa_journal_filter_ledger(&run->journal, counts, run, &bytes, err)) {
        return false;
    }
    fa_path path = fa_ledger_path(&run->slot->state, number);
    pthread_mutex_lock(&run->lock);
    fa_coordinator_step(run, (fa_round_event){FA_EVENT_FORGET_UPDATES}, NULL);
    bool ok = fa_ledger_read(&path, run->slot->state.salt, number, bytes, count_again, run, err);
    pthread_mutex_unlock(&run->lock);
    return ok;
}

static bool recover_groups(fa_secure_round *round, fa_error *err)
{
    const fa_groups *groups = &round->groups;
    round->unmasked = calloc(groups->group_count + 1, sizeof *round->unmasked);
    bool ok = round->unmasked || fa_fail_memory(err);
    for (size_t i = 0; ok && i < groups->group_count; i++) {
        const fa_group *group = groups->groups[i];
        ok = group->phase != FA_GROUP_SUMMED ||
             fa_secrets_recover(group, &round->basis, fa_secure_check_sum(round, group),
                                &round->unmasked[round->unmasked_count++], err);
    }
    return ok;
}

static bool has_failed_uploads(const fa_run *run, const fa_secure_round *round)
{
    uint64_t survivors = 0;
    for (size_t i = 0; i < round->unmasked_count; i++) {
        survivors += round->unmasked[i].survivor_count;
    }
    return run->round.tally.accepted - run->round.tally.abstained != survivors;
}

/* Like a fold, this cannot be tried again. */
static bool unmask(fa_run *run, fa_secure_round *round, fa_error *err)
{
    if (!recover_groups(round, err) ||
        !fa_combiner_unmask(&run->combiner, round->unmasked, round->unmasked_count, err)) {
        fa_fail_within(err, "cannot unmask round %" PRIu64, round->number);
        fa_host_fail(run->host, err);
        return false;
    }
    round->is_recounted = !has_failed_uploads(run, round);
    return true;
}

bool fa_secure_finish(fa_run *run, fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    fa_secure_round *round = fa_secure_of(run)->round;
    bool is_wanted = run->round.state == FA_ROUND_PUBLISHING && run->round.ending != FA_ENDING_DISCARDED;
    pthread_mutex_unlock(&run->lock);
    if (!is_wanted) {
        return true;
    }
    round->is_unmasked = round->is_unmasked || unmask(run, round, err);
    if (round->is_unmasked && !round->is_recounted) {
        round->is_recounted = recount(run, round->number, err);
    }
    return round->is_recounted;
}
