/* Group commit: while one sync is under way the next group gathers, so a sync's cost is shared by all who
 * waited. */
#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"
#include "server/daemon/plan.h"
#include "server/run/internal.h"
#include "server/run/journal/checkpoint.h"

#define CROWDED_INTERVAL (500 * FA_MILLISECOND)
#define PARKED_GRACE (2 * FA_SECOND) /* for a client that is reconnecting, even in a crowd */

void fa_committer_submit(fa_committer *committer, fa_update *update)
{
    fa_monitor_enter(&committer->monitor);
    STAILQ_INSERT_TAIL(&committer->offered, update, link);
    fa_monitor_leave_changed(&committer->monitor);
}

void fa_run_want_room(fa_run *run)
{
    uint64_t now = fa_now();
    uint64_t last = run->crowded_at;
    if (now - last >= CROWDED_INTERVAL && atomic_compare_exchange_strong(&run->crowded_at, &last, now)) {
        fa_monitor_set(&run->committer.monitor, &run->committer.room_wanted);
        fa_run_want_memory(run);
        fa_signal_raise(&run->host->moved);
    }
}

bool fa_run_is_crowded(const fa_run *run)
{
    uint64_t last = run->crowded_at;
    return last > 0 && fa_now() - last < 2 * CROWDED_INTERVAL;
}

void fa_committer_stop(fa_committer *committer)
{
    fa_monitor_set(&committer->monitor, &committer->stopping);
    fa_thread_join(&committer->thread);
}

bool fa_run_takes_checkpoints(const fa_run *run)
{
    return run->staging.durable && !run->combiner.rule->shelves;
}

/* Updates can arrive faster than a checkpoint is written. If they took the room that it needs, nothing could
 * ever give any back. */
static bool spare_room_for_checkpoint(fa_run *run, const fa_update_queue *group, fa_error *err)
{
    fa_space disk;
    if (!fa_run_takes_checkpoints(run) || !fa_fs_space(run->host->state.journal.text, &disk, err)) {
        return true;
    }
    uint64_t needed = fa_checkpoint_bytes(run->schema);
    uint64_t count = 0;
    const fa_update *update;
    STAILQ_FOREACH(update, group, link)
    {
        needed += update->stage.file.bytes > 0 ? 0 : update->stage.size; /* a file has its room already */
        count++;
    }
    return disk.free >= needed || fa_coordinator_would_fill(run, count) ||
           fa_fail(err, FA_STORAGE_FAILED, "the disk has %s free, and a checkpoint needs that room",
                   fa_name_bytes(disk.free).text);
}

bool fa_committer_store(fa_run *run, fa_update_queue *group, fa_error *err)
{
    bool ok = spare_room_for_checkpoint(run, group, err) && fa_journal_append(&run->journal, group, err);
    atomic_store_explicit(&run->staging.failed_at, ok ? 0 : fa_now(), memory_order_relaxed);
    return ok || fa_fail(err, FA_STORAGE_FAILED, "the server could not store the update: %s", err->message);
}

/* A checkpoint needs room before it can give any back, so the journal takes no more of the disk than it
 * leaves. */
static uint64_t journal_limit(const fa_run *run)
{
    uint64_t limit = fa_min(fa_plan_journal_limit(run->schema), fa_budget_limit(run->host->budget).disk / 2);
    fa_space disk;
    fa_error ignored;
    return fa_fs_space(run->host->state.journal.text, &disk, &ignored)
               ? fa_min(limit, fa_max(disk.free, run->schema->sum_bytes))
               : limit;
}

static void consider_checkpoint(fa_run *run, bool room_wanted)
{
    fa_mark mark;
    if (fa_run_takes_checkpoints(run) && !fa_folder_has_mark(&run->folder) &&
        fa_journal_cut(&run->journal, journal_limit(run), room_wanted, &mark)) {
        fa_folder_mark(&run->folder, &mark);
    }
}

void fa_committer_make_room(fa_run *run)
{
    fa_committer *committer = &run->committer;
    fa_monitor_enter(&committer->monitor);
    bool room_wanted = committer->room_wanted;
    committer->room_wanted = false;
    fa_monitor_leave(&committer->monitor);

    if (room_wanted) {
        fa_parking_evict(&run->parking, fa_now() - PARKED_GRACE, 0);
    }
    consider_checkpoint(run, room_wanted);
}

void fa_committer_step(fa_run *run)
{
    fa_update_queue group = STAILQ_HEAD_INITIALIZER(group);
    fa_monitor_enter(&run->committer.monitor);
    STAILQ_CONCAT(&group, &run->committer.offered);
    fa_monitor_leave(&run->committer.monitor);

    fa_error err;
    if (!STAILQ_EMPTY(&group)) {
        fa_coordinator_settle(run, &group, fa_committer_store(run, &group, &err) ? NULL : &err);
    }
    fa_committer_make_room(run);
}

/* Returns false once it is time to stop. */
static bool await_work(fa_committer *committer)
{
    fa_monitor_enter(&committer->monitor);
    while (STAILQ_EMPTY(&committer->offered) && !committer->room_wanted && !committer->stopping) {
        fa_monitor_wait(&committer->monitor);
    }
    bool going_on = !committer->stopping || !STAILQ_EMPTY(&committer->offered);
    fa_monitor_leave(&committer->monitor);
    return going_on;
}

void *fa_committer_main(void *context)
{
    fa_run *run = context;
    while (await_work(&run->committer)) {
        fa_committer_step(run);
    }
    return NULL;
}
