/* The fold thread. A larger batch means fewer passes over the sums, so it waits for one: until the batch is
 * full, the memory budget could not hold another like it, the round closes, or it has lingered. */
#include <errno.h>

#include "core/clock.h"
#include "server/run/activity.h"
#include "server/relay/following.h"
#include "server/run/replica.h"
#include "server/run/journal/checkpoint.h"

#define LINGER (2 * FA_SECOND)
#define HURRIED_LINGER (100 * FA_MILLISECOND) /* while others wait for the room */
#define RETRY_INTERVAL FA_SECOND              /* after a failure to publish */

typedef enum {
    WAIT,
    FOLD,
    CHECKPOINT,
    PUBLISH,
    OBEY,
    STOP
} duty_kind;

typedef struct {
    duty_kind kind;
    fa_update *batch[FA_MAX_BATCH];
    size_t count;
    fa_mark mark;
    bool is_last_chance;
} duty;

/* ---- From other threads */

void fa_folder_submit(fa_folder *folder, fa_update *update)
{
    fa_monitor_enter(&folder->monitor);
    STAILQ_INSERT_TAIL(&folder->stored, update, link);
    folder->memory += update->stage.room.capacity;
    if (folder->count++ == 0) {
        folder->since = fa_now();
    }
    /* A small update that neither starts nor fills a batch changes nothing that the thread waits for. */
    if (folder->count == 1 || folder->count == FA_MAX_BATCH || update->stage.size > FA_SMALLEST_RING) {
        fa_monitor_leave_changed(&folder->monitor);
    } else {
        fa_monitor_leave(&folder->monitor);
    }
}

void fa_run_want_memory(fa_run *run)
{
    fa_monitor_set(&run->folder.monitor, &run->folder.hurried);
}

void fa_run_control(fa_run *run, fa_order *order)
{
    if (run->host->liaison) {
        fa_replica_post_order(run, order);
        return;
    }
    fa_monitor_enter(&run->folder.monitor);
    STAILQ_INSERT_TAIL(&run->folder.orders, order, link);
    fa_monitor_leave_changed(&run->folder.monitor);
}

void fa_folder_close_round(fa_folder *folder)
{
    fa_monitor_set(&folder->monitor, &folder->closing);
}

void fa_folder_stop(fa_folder *folder)
{
    fa_monitor_set(&folder->monitor, &folder->stopping);
    fa_thread_join(&folder->thread);
}

bool fa_folder_has_mark(fa_folder *folder)
{
    fa_monitor_enter(&folder->monitor);
    bool has_mark = folder->has_mark;
    fa_monitor_leave(&folder->monitor);
    return has_mark;
}

void fa_folder_mark(fa_folder *folder, const fa_mark *mark)
{
    fa_monitor_enter(&folder->monitor);
    folder->mark = *mark;
    folder->has_mark = true;
    fa_monitor_leave_changed(&folder->monitor);
}

/* ---- Choosing what to do */

static uint64_t batch_deadline(const fa_folder *folder)
{
    return folder->since + (folder->hurried ? HURRIED_LINGER : LINGER);
}

static bool is_batch_due(const fa_run *run)
{
    const fa_folder *folder = &run->folder;
    return folder->count >= FA_MAX_BATCH || folder->closing || folder->has_mark || folder->stopping ||
           folder->memory + folder->memory / folder->count > fa_budget_whole_limit(run->host->budget) ||
           fa_now() >= batch_deadline(folder);
}

static duty_kind choose(fa_run *run)
{
    fa_folder *folder = &run->folder;
    if (folder->closing || folder->mark.round != run->newest->number + 1) {
        folder->has_mark = false; /* the version itself covers it */
    }
    if (!STAILQ_EMPTY(&folder->orders) && !folder->orders_wait) {
        return OBEY;
    }
    if (folder->has_mark && folder->position == folder->mark.position) {
        return CHECKPOINT;
    }
    if (folder->count > 0) {
        return is_batch_due(run) ? FOLD : WAIT;
    }
    if (folder->closing) {
        return folder->stopping || fa_now() >= folder->retry_at ? PUBLISH : WAIT;
    }
    return folder->stopping ? STOP : WAIT;
}

static void take_batch(fa_folder *folder, duty *next)
{
    while (folder->count > 0 && next->count < FA_MAX_BATCH &&
           !(folder->has_mark && folder->position == folder->mark.position)) {
        fa_update *update = next->batch[next->count++] = STAILQ_FIRST(&folder->stored);
        STAILQ_REMOVE_HEAD(&folder->stored, link);
        folder->count--;
        folder->memory -= update->stage.room.capacity;
        folder->position++;
    }
    folder->hurried = folder->hurried && folder->count > 0;
}

/* Returns false once it is time to stop. */
static bool await_duty(fa_run *run)
{
    fa_folder *folder = &run->folder;
    uint64_t rest_at = fa_now() + FA_REST_AFTER;
    fa_monitor_enter(&folder->monitor);
    duty_kind kind;
    while ((kind = choose(run)) == WAIT && fa_now() < rest_at) {
        uint64_t deadline = folder->closing ? folder->retry_at : rest_at;
        fa_monitor_wait_until(&folder->monitor, folder->count > 0 ? batch_deadline(folder) : deadline);
    }
    fa_monitor_leave(&folder->monitor);
    if (kind == WAIT) {
        fa_run_rest(run);
    }
    return kind != STOP;
}

static duty take_duty(fa_run *run)
{
    fa_folder *folder = &run->folder;
    fa_monitor_enter(&folder->monitor);
    duty next = {.kind = choose(run)};
    if (next.kind == FOLD) {
        take_batch(folder, &next);
    } else if (next.kind == CHECKPOINT) {
        next.mark = folder->mark;
        folder->has_mark = false;
    } else if (next.kind == PUBLISH) {
        next.is_last_chance = folder->stopping;
        folder->closing = folder->orders_wait = false;
        folder->position = 0;
    }
    fa_monitor_leave(&folder->monitor);
    return next;
}

/* ---- Doing it */

static void retire(fa_run *run, fa_update *update)
{
    fa_request_free(update->request);
    fa_payload_file file;
    fa_error err;
    if (!fa_combiner_retire(&run->combiner, update, &file, &err)) {
        fa_host_fail(run->host, &err);
    }
    if (!run->staging.durable && !run->combiner.rule->shelves) {
        fa_payload_remove(&run->staging, file);
    } else if (!fa_journal_keep(&run->journal, file, &err)) {
        fa_budget_return_disk(run->host->budget, file.bytes); /* the next start removes it */
    }
}

static void fold(fa_run *run, const duty *next)
{
    fa_shared_work work = {.meter = run->host->meter,
                           .call = "Push",
                           .phase = "Fold",
                           .op = FA_OP_FEDAVG,
                           .started = fa_now(),
                           .cpu = fa_engine_cpu(run->combiner.engine)};
    fa_error err;
    if (!run->host->failed && !fa_combiner_add(&run->combiner, next->batch, next->count, &err)) {
        fa_fail_within(&err, "an accepted update cannot be read back");
        fa_host_fail(run->host, &err);
    }
    work.wall = fa_now() - work.started;
    work.cpu = fa_engine_cpu(run->combiner.engine) - work.cpu;

    fa_share shares[FA_MAX_BATCH];
    for (size_t k = 0; k < next->count; k++) {
        while (sem_wait(&next->batch[k]->released) != 0 && errno == EINTR) {
        }
        shares[k] = (fa_share){next->batch[k]->request, next->batch[k]->elements};
    }
    fa_charge_shared(&work, shares, next->count);
    if (!run->host->failed) {
        fa_board_note_fold(run->host->board, next->batch, next->count, work.wall);
    }
    for (size_t k = 0; k < next->count; k++) {
        retire(run, next->batch[k]);
    }
}

static void checkpoint(fa_run *run, const fa_mark *mark)
{
    if (mark->position == run->checkpointed.position && mark->round == run->checkpointed.round) {
        return;
    }
    fa_error err;
    if (fa_checkpoint_save(&run->host->state, &run->combiner.aggregate, mark, &err)) {
        run->checkpointed = *mark;
        fa_journal_discard(&run->journal, mark->round, mark->segment);
    } else {
        fa_log_limited(FA_LOG_WARNING, "cannot save a checkpoint, so the journal grows: %s", err.message);
    }
}

static void publish(fa_run *run, bool is_last_chance)
{
    if (run->host->liaison) {
        fa_replica_hand_over(run);
        return;
    }
    if (!fa_ruling_is_in(run) || (run->following && !fa_following_has_version(run))) {
        return;
    }
    fa_error err;
    bool published = fa_publish(run, &err);
    fa_ruling_settle(run, published ? NULL : &err);
    fa_rollback_settle(run, published ? NULL : &err);
    if (published) {
        run->folder.retry_at = 0;
    } else if (!is_last_chance) {
        run->folder.retry_at = fa_now() + RETRY_INTERVAL;
        fa_folder_close_round(&run->folder);
    } else if (run->host->stopping) { /* a daemon that only lets go of its run, as for `run stop`, goes on */
        fa_host_fail(run->host, &err);
    }
}

static void obey(fa_run *run)
{
    fa_folder *folder = &run->folder;
    folder->orders_wait = !fa_order_can_begin(run);
    if (!folder->orders_wait) {
        fa_monitor_enter(&folder->monitor);
        fa_order *order = STAILQ_FIRST(&folder->orders);
        STAILQ_REMOVE_HEAD(&folder->orders, link);
        fa_monitor_leave(&folder->monitor);
        fa_order_carry_out(run, order);
    }
}

bool fa_folder_step(fa_run *run)
{
    duty next = take_duty(run);
    bool sums_are_sound = !run->host->failed;
    if (next.kind == FOLD) {
        fold(run, &next);
    } else if (next.kind == CHECKPOINT && sums_are_sound) {
        next.mark.clipped = run->combiner.clipped;
        checkpoint(run, &next.mark);
    } else if (next.kind == PUBLISH && sums_are_sound) {
        publish(run, next.is_last_chance);
    } else if (next.kind == PUBLISH) {
        const fa_error failed = {FA_STORAGE_FAILED, "the server has failed, and is stopping"};
        fa_ruling_settle(run, &failed);
        fa_rollback_settle(run, &failed);
    } else if (next.kind == OBEY) {
        obey(run);
    }
    return next.kind != WAIT && next.kind != STOP;
}

void *fa_folder_main(void *context)
{
    while (await_duty(context)) {
        fa_folder_step(context);
    }
    return NULL;
}
