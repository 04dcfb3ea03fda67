#include "server/run/timers.h"

#include <string.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/event.h"
#include "server/run/internal.h"

#define SAVE_INTERVAL FA_SECOND

void fa_timers_recover(fa_run *run)
{
    const fa_clocks *saved = &run->timers.saved;
    run->timers.saved = fa_clocks_load(&run->slot->state);
    if (saved->round == run->round.version + 1) {
        run->admission.earlier = saved->cohort;
        fa_coordinator_step(run, (fa_round_event){FA_EVENT_RESTORE_CLOCK, .elapsed = saved->elapsed}, NULL);
    }
    for (size_t i = 0; i < FA_COUNT(saved->evaluations); i++) {
        fa_evaluations_restore_clock(&run->evaluations, saved->evaluations[i].version,
                                     saved->evaluations[i].elapsed);
    }
}

static fa_clocks read_clocks(fa_run *run)
{
    fa_clocks clocks = {0};
    pthread_mutex_lock(&run->lock);
    uint64_t now = fa_now();
    clocks.elapsed = fa_round_elapsed(&run->round, now);
    clocks.cohort = fa_admission_clock(run);
    clocks.round = clocks.elapsed > 0 || clocks.cohort > 0 ? run->round.version + 1 : 0;
    const fa_evaluations *evaluations = &run->evaluations;
    for (size_t i = 0; i < evaluations->open_count; i++) {
        if (evaluations->open[i].deadline > 0) {
            clocks.evaluations[i].version = evaluations->open[i].version;
            clocks.evaluations[i].elapsed = now + evaluations->rules.timeout - evaluations->open[i].deadline;
        }
    }
    pthread_mutex_unlock(&run->lock);
    return clocks;
}

static void save(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    fa_run *run = context;
    fa_clocks clocks = read_clocks(run);
    if (memcmp(&clocks, &run->timers.saved, sizeof clocks) != 0 &&
        fa_clocks_save(&run->slot->state, &clocks)) {
        run->timers.saved = clocks;
    }
}

bool fa_timers_start(fa_run *run, fa_error *err)
{
    /* The file is made now, so that it does not appear at some later tick, perhaps on a disk that is full. */
    fa_clocks_save(&run->slot->state, &run->timers.saved);
    run->timers.tick = event_new(run->host->loop, -1, EV_PERSIST, save, run);
    return (run->timers.tick && fa_event_add_after(run->timers.tick, SAVE_INTERVAL)) || fa_fail_memory(err);
}

void fa_timers_stop(fa_run *run)
{
    if (run->timers.tick) {
        event_free(run->timers.tick);
        save(-1, 0, run);
    }
}
