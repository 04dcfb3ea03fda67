/* A run whose topology has a schedule opens a round only when it has a task for that round, and ends where
 * the schedule says. */
#include "server/run/internal.h"

bool fa_schedule_is_over(const fa_schedule *schedule, uint64_t version)
{
    return (schedule->has_ended || schedule->rounds > 0) && version >= schedule->rounds;
}

static void set_length(fa_run *run)
{
    bool is_over = fa_schedule_is_over(&run->schedule, run->round.version);
    fa_coordinator_step(
        run, (fa_round_event){FA_EVENT_SET_LENGTH, .rounds = run->schedule.rounds, .is_over = is_over}, NULL);
}

bool fa_schedule_recover(fa_run *run, fa_error *err)
{
    if (!run->topology->load_schedule) {
        return true;
    }
    if (!run->topology->load_schedule(run, &run->slot->state, &run->schedule, err)) {
        return false;
    }
    set_length(run);
    return true;
}

/* A later round's task means that this round has been published elsewhere, so it is not worth opening. */
bool fa_schedule_holds_round(const fa_run *run)
{
    const Fedagg__V1__ReleaseRequest *task = run->schedule.task.terms;
    return run->schedule.task_source && (!task || task->round != run->round.version + 1);
}

bool fa_run_set_schedule(fa_run *run, fa_schedule schedule)
{
    pthread_mutex_lock(&run->lock);
    fa_release replaced = run->schedule.task;
    run->schedule = schedule;
    bool fits = fa_schedule_is_over(&schedule, run->round.version) == (run->round.state == FA_ROUND_FINISHED);
    if (fits) {
        set_length(run);
    }
    if (fits && fa_admission_awaits_release(run) && !fa_schedule_holds_round(run)) {
        fa_admission_open(run, &(fa_release){0}, NULL); /* It cannot fail without a list of names. */
    }
    pthread_mutex_unlock(&run->lock);
    fa_slot_announce(run->slot);
    fa_release_clear(&replaced);
    return fits;
}
