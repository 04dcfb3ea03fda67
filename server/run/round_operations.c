/* A round for a topology that decides elsewhere which updates count, and then tells the run of them. */
#include "core/clock.h"
#include "server/run/activity.h"
#include "server/run/internal.h"

bool fa_run_has_update(fa_run *run, const fa_update_meta *meta)
{
    pthread_mutex_lock(&run->lock);
    const fa_remembered_receipt *receipt = fa_round_receipt(&run->round, meta->client, meta->round);
    bool has =
        receipt && fa_receipt_has_header(receipt, meta) && fa_digest_equal(receipt->digest, meta->digest);
    pthread_mutex_unlock(&run->lock);
    return has;
}

bool fa_run_can_take_updates(fa_run *run, const fa_update_queue *group, uint64_t *spare)
{
    const fa_round *round = &run->round;
    pthread_mutex_lock(&run->lock);
    bool can = round->state == FA_ROUND_OPEN && !round->paused && !run->admission.held;
    uint64_t total = round->tally.accepted;
    const fa_staged_update *update;
    STAILQ_FOREACH(update, group, link)
    {
        can = can && !fa_round_receipt(round, update->meta.client, update->meta.round) &&
              !fa_admission_is_blocked(run, update->meta.client) &&
              fa_cohort_lets_count(&run->admission.cohort, update->meta.client);
        total++;
    }
    can = can && total <= round->rules.clients_per_round;
    *spare = round->rules.clients_per_round - total;
    pthread_mutex_unlock(&run->lock);
    return can;
}

bool fa_run_retract_updates(fa_run *run, fa_update_queue *group)
{
    return fa_journal_retract(&run->journal, group);
}

void fa_run_abandon_updates(fa_run *run, fa_update_queue *group)
{
    fa_journal_abandon(&run->journal, group);
}

bool fa_run_count_update(fa_run *run, const fa_ledger_entry *entry, fa_error *err)
{
    fa_round_event restore = {FA_EVENT_RESTORE_UPDATE, .meta = &entry->meta,
                              .position = run->round.tally.accepted + 1, .elapsed = entry->elapsed};
    if (fa_coordinator_step(run, restore, err).verdict == FA_REFUSE) {
        return false;
    }
    fa_activity_note_meta(run->slot->activity, &entry->meta);
    fa_cohort *cohort = &run->admission.cohort;
    return !cohort->open || fa_cohort_restore(cohort, entry->meta.client, FA_PLACE_ACCEPTED, fa_now(), err);
}

bool fa_run_count_updates(fa_run *run, bool afresh, bool (*feed)(void *context, fa_error *err), void *context,
                          fa_error *err)
{
    pthread_mutex_lock(&run->lock);
    if (afresh) {
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_REOPEN}, NULL);
    }
    uint64_t accepted = run->round.tally.accepted;
    bool ok = feed(context, err);
    bool has_grown = run->round.tally.accepted > accepted;
    pthread_mutex_unlock(&run->lock);
    if (has_grown) {
        fa_coordinator_send(run, FA_EVENT_TICK);
    }
    if (afresh) {
        fa_slot_announce(run->slot);
    }
    return ok;
}

fa_cohort *fa_run_cohort(fa_run *run)
{
    return &run->admission.cohort;
}

void fa_run_forget_cohort(fa_run *run)
{
    fa_cohort_forget(&run->admission.cohort);
    fa_release_clear(&run->admission.release);
}

bool fa_run_reopen_cohort(fa_run *run, const Fedagg__V1__ReleaseRequest *terms, fa_error *err)
{
    return (!terms || fa_release_read(&run->admission.release, terms, err)) && fa_admission_resume(run, err);
}

void fa_run_close_round(fa_run *run, bool discards)
{
    fa_coordinator_send(run, discards ? FA_EVENT_DISCARD : FA_EVENT_CLOSE);
}

fa_round_sums fa_run_sums(const fa_run *run)
{
    return (fa_round_sums){&run->combiner.aggregate, run->combiner.clipped, &run->round.tally};
}

void fa_run_reset_rule(fa_run *run)
{
    fa_combiner_forget_counts(&run->combiner);
}

void fa_run_show_rule(fa_run *run, const fa_update_meta *meta)
{
    fa_combiner_count(&run->combiner, meta);
}
