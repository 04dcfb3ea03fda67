/* The commit worker. While one sync is under way the next group gathers, so many updates share its cost. */
#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"
#include "core/pager.h"
#include "server/run/internal.h"
#include "server/run/journal/checkpoint.h"
#include "server/run/options/limits.h"

#define CROWDED_INTERVAL (500 * FA_MILLISECOND)
#define RESUME_GRACE (2 * FA_SECOND) /* a client gets this long to reconnect, even when room is short */

void fa_run_want_room(fa_run *run)
{
    uint64_t now = fa_now();
    uint64_t last = run->crowded_at;
    if (now - last >= CROWDED_INTERVAL && atomic_compare_exchange_strong(&run->crowded_at, &last, now)) {
        run->commit_worker.room_wanted = true;
        fa_worker_wake(&run->commit_worker.worker);
        fa_run_want_memory(run);
        fa_signal_raise(&run->slot->moved);
    }
}

bool fa_run_is_crowded(const fa_run *run)
{
    uint64_t last = run->crowded_at;
    return last > 0 && fa_now() - last < 2 * CROWDED_INTERVAL;
}

bool fa_run_takes_checkpoints(const fa_run *run)
{
    return run->staging.durable && !run->combiner.rule->buffers_updates;
}

/* Updates can arrive faster than a checkpoint is written. If they took the room that it needs, nothing could
 * ever give any back. */
static bool check_room_for_checkpoint(fa_run *run, const fa_update_queue *group, fa_error *err)
{
    fa_space disk;
    if (!fa_run_takes_checkpoints(run) || !fa_fs_space(run->slot->state.journal.text, &disk, err)) {
        return true;
    }
    uint64_t needed = fa_checkpoint_bytes(run->schema);
    uint64_t count = 0;
    const fa_staged_update *update;
    STAILQ_FOREACH(update, group, link)
    {
        needed += update->stage.file.bytes > 0 ? 0 : update->stage.size; /* a file has its room already */
        count++;
    }
    return disk.free >= needed || fa_coordinator_would_fill(run, count) ||
           fa_fail(err, FA_STORAGE_FAILED, "the disk has %s free, and a checkpoint needs that room",
                   fa_name_bytes(disk.free).text);
}

bool fa_run_store_updates(fa_run *run, fa_update_queue *group, fa_error *err)
{
    bool ok = check_room_for_checkpoint(run, group, err) && fa_journal_append(&run->journal, group, err);
    atomic_store_explicit(&run->staging.failed_at, ok ? 0 : fa_now(), memory_order_relaxed);
    return ok || fa_fail(err, FA_STORAGE_FAILED, "the server could not store the update: %s", err->message);
}

/* A checkpoint needs room before it can give any back, so the journal takes no more of the disk than it
 * leaves. */
static uint64_t journal_limit(const fa_run *run)
{
    uint64_t limit = fa_min(fa_journal_size_limit(run->schema), fa_budget_limit(run->slot->budget).disk / 2);
    fa_space disk;
    fa_error ignored;
    return fa_fs_space(run->slot->state.journal.text, &disk, &ignored)
               ? fa_min(limit, fa_max(disk.free, run->schema->sum_bytes))
               : limit;
}

/* A round of one batch never needs its sums, unless a checkpoint does. Paged sums would be written twice for
 * that, so such a round takes no checkpoint while the disk has room for all of its updates. */
static bool is_better_without_checkpoint(fa_run *run)
{
    if (!fa_pager_is_paged(run->combiner.aggregate.sums)) {
        return false;
    }
    pthread_mutex_lock(&run->lock);
    uint64_t clients = run->round.rules.clients_per_round;
    uint64_t missing = clients - fa_min(run->round.tally.accepted, clients);
    pthread_mutex_unlock(&run->lock);
    uint64_t update = run->schema->bytes;
    fa_space disk;
    fa_error ignored;
    return clients <= FA_MAX_BATCH && clients * update <= fa_budget_limit(run->slot->budget).disk &&
           fa_fs_space(run->slot->state.journal.text, &disk, &ignored) &&
           disk.free >= missing * update + fa_checkpoint_bytes(run->schema);
}

void fa_run_make_room(fa_run *run)
{
    bool room_wanted = atomic_exchange(&run->commit_worker.room_wanted, false);
    if (room_wanted) {
        fa_resumable_evict(&run->resumable_uploads, fa_now() - RESUME_GRACE, 0);
    }
    fa_mark mark;
    if (fa_run_takes_checkpoints(run) && !fa_fold_worker_has_mark(&run->fold_worker) &&
        (room_wanted || !is_better_without_checkpoint(run)) &&
        fa_journal_cut(&run->journal, journal_limit(run), room_wanted, &mark)) {
        fa_fold_worker_mark(&run->fold_worker, &mark);
    }
}

uint64_t fa_commit_worker_step(void *context)
{
    fa_run *run = context;
    fa_update_queue group = STAILQ_HEAD_INITIALIZER(group);
    FA_QUEUE_MOVE_ALL(&run->commit_worker.submitted, &group)
    bool has_group = !STAILQ_EMPTY(&group);
    if (has_group) {
        fa_error err;
        fa_run_settle_updates(run, &group, fa_run_store_updates(run, &group, &err) ? NULL : &err);
    }
    if (has_group || run->commit_worker.room_wanted) {
        fa_run_make_room(run);
    }
    return FA_NO_DEADLINE;
}
