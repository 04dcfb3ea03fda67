/* The fold worker. A larger batch means fewer passes over the sums, so it waits for one: until the batch is
 * full, the memory budget could not hold another like it, the round closes, or it has lingered. */
#include <errno.h>

#include "core/clock.h"
#include "server/run/activity.h"
#include "server/run/internal.h"
#include "server/run/journal/checkpoint.h"

#define LINGER (2 * FA_SECOND)
#define HURRIED_LINGER (100 * FA_MILLISECOND) /* while others wait for the room */
#define RETRY_INTERVAL FA_SECOND              /* after a failure to publish */

typedef enum {
    WAIT,
    FOLD,
    CHECKPOINT,
    PUBLISH,
    APPLY_COMMAND,
    STOP
} duty_kind;

typedef struct {
    duty_kind kind;
    fa_staged_update *batch[FA_MAX_BATCH];
    size_t count;
    fa_mark mark;
    bool is_last_chance;
} duty;

/* ---- From other threads */

void fa_fold_worker_submit(fa_fold_worker *fold_worker, fa_staged_update *update)
{
    fa_monitor_enter(&fold_worker->worker.monitor);
    fa_queue_push_locked(&fold_worker->stored, update);
    fold_worker->memory += update->stage.room.capacity;
    if (fold_worker->stored.length == 1) {
        fold_worker->since = fa_now();
    }
    /* A small update that neither starts nor fills a batch changes nothing that the thread waits for. */
    if (fold_worker->stored.length == 1 || fold_worker->stored.length == FA_MAX_BATCH ||
        update->stage.size > FA_SMALLEST_RING) {
        fa_monitor_leave_changed(&fold_worker->worker.monitor);
    } else {
        fa_monitor_leave(&fold_worker->worker.monitor);
    }
}

void fa_run_want_memory(fa_run *run)
{
    fa_monitor_set(&run->fold_worker.worker.monitor, &run->fold_worker.hurried);
}

void fa_fold_worker_close_round(fa_fold_worker *fold_worker)
{
    fa_monitor_set(&fold_worker->worker.monitor, &fold_worker->closing);
}

bool fa_fold_worker_has_mark(fa_fold_worker *fold_worker)
{
    fa_monitor_enter(&fold_worker->worker.monitor);
    bool has_mark = fold_worker->has_mark;
    fa_monitor_leave(&fold_worker->worker.monitor);
    return has_mark;
}

void fa_fold_worker_mark(fa_fold_worker *fold_worker, const fa_mark *mark)
{
    fa_monitor_enter(&fold_worker->worker.monitor);
    fold_worker->mark = *mark;
    fold_worker->has_mark = true;
    fa_monitor_leave_changed(&fold_worker->worker.monitor);
}

/* ---- Handing a closed round to another thread */

void fa_run_hand_over(fa_run *run, fa_worker *worker)
{
    fa_fold_worker *fold_worker = &run->fold_worker;
    fa_monitor_enter(&fold_worker->worker.monitor);
    fold_worker->is_handed_over = true;
    fa_worker_wake(worker);
    while (fold_worker->is_handed_over && !fold_worker->worker.stopping) {
        fa_monitor_wait(&fold_worker->worker.monitor);
    }
    fa_monitor_leave(&fold_worker->worker.monitor);
}

bool fa_run_is_handed_over(fa_run *run)
{
    fa_monitor_enter(&run->fold_worker.worker.monitor);
    bool is_handed_over = run->fold_worker.is_handed_over;
    fa_monitor_leave(&run->fold_worker.worker.monitor);
    return is_handed_over;
}

void fa_run_hand_back(fa_run *run)
{
    fa_monitor_enter(&run->fold_worker.worker.monitor);
    run->fold_worker.position = run->journal.position;
    run->fold_worker.is_handed_over = false;
    fa_monitor_leave_changed(&run->fold_worker.worker.monitor);
}

/* ---- Choosing what to do */

static uint64_t batch_deadline(const fa_fold_worker *fold_worker)
{
    return fold_worker->since + (fold_worker->hurried ? HURRIED_LINGER : LINGER);
}

static bool is_batch_due(const fa_run *run)
{
    const fa_fold_worker *fold_worker = &run->fold_worker;
    return fold_worker->stored.length >= FA_MAX_BATCH || fold_worker->closing || fold_worker->has_mark ||
           fold_worker->worker.stopping ||
           fold_worker->memory + fold_worker->memory / fold_worker->stored.length >
               fa_budget_whole_limit(run->slot->budget) ||
           fa_now() >= batch_deadline(fold_worker);
}

static duty_kind choose(fa_run *run)
{
    fa_fold_worker *fold_worker = &run->fold_worker;
    if (fold_worker->closing || fold_worker->mark.round != run->newest->number + 1) {
        fold_worker->has_mark = false; /* the version itself covers it */
    }
    if (fold_worker->commands.length > 0 && !fold_worker->commands_wait) {
        return APPLY_COMMAND;
    }
    if (fold_worker->has_mark && fold_worker->position == fold_worker->mark.position) {
        return CHECKPOINT;
    }
    if (fold_worker->stored.length > 0) {
        return is_batch_due(run) ? FOLD : WAIT;
    }
    if (fold_worker->closing) {
        return fold_worker->worker.stopping || fa_now() >= fold_worker->retry_at ? PUBLISH : WAIT;
    }
    return fold_worker->worker.stopping ? STOP : WAIT;
}

static void take_batch(fa_fold_worker *fold_worker, duty *next)
{
    while (fold_worker->stored.length > 0 && next->count < FA_MAX_BATCH &&
           !(fold_worker->has_mark && fold_worker->position == fold_worker->mark.position)) {
        fa_staged_update *update = next->batch[next->count++] = fa_queue_take_locked(&fold_worker->stored);
        fold_worker->memory -= update->stage.room.capacity;
        fold_worker->position++;
    }
    fold_worker->hurried = fold_worker->hurried && fold_worker->stored.length > 0;
}

/* Returns false once it is time to stop. */
static bool await_duty(fa_run *run)
{
    fa_fold_worker *fold_worker = &run->fold_worker;
    uint64_t rest_at = fa_now() + FA_REST_AFTER;
    fa_monitor_enter(&fold_worker->worker.monitor);
    duty_kind kind;
    while ((kind = choose(run)) == WAIT && fa_now() < rest_at) {
        uint64_t deadline = fold_worker->closing ? fold_worker->retry_at : rest_at;
        fa_monitor_wait_until(&fold_worker->worker.monitor,
                              fold_worker->stored.length > 0 ? batch_deadline(fold_worker) : deadline);
    }
    fa_monitor_leave(&fold_worker->worker.monitor);
    if (kind == WAIT) {
        fa_run_rest(run);
    }
    return kind != STOP;
}

static duty take_duty(fa_run *run)
{
    fa_fold_worker *fold_worker = &run->fold_worker;
    fa_monitor_enter(&fold_worker->worker.monitor);
    duty next = {.kind = choose(run)};
    if (next.kind == FOLD) {
        take_batch(fold_worker, &next);
    } else if (next.kind == CHECKPOINT) {
        next.mark = fold_worker->mark;
        fold_worker->has_mark = false;
    } else if (next.kind == PUBLISH) {
        next.is_last_chance = fold_worker->worker.stopping;
        fold_worker->closing = fold_worker->commands_wait = false;
        fold_worker->position = 0;
    }
    fa_monitor_leave(&fold_worker->worker.monitor);
    return next;
}

/* ---- Doing it */

static void retire(fa_run *run, fa_staged_update *update)
{
    fa_request_free(update->request);
    fa_payload_file file;
    fa_error err;
    if (!fa_combiner_retire(&run->combiner, update, &file, &err)) {
        fa_host_fail(run->host, &err);
    }
    if (!run->staging.durable && !run->combiner.rule->buffers_updates) {
        fa_payload_remove(&run->staging, file);
    } else if (!fa_journal_keep(&run->journal, file, &err)) {
        fa_budget_return_disk(run->slot->budget, file.bytes); /* the next start removes it */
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
        fa_activity_note_fold(run->slot->activity, next->batch, next->count, work.wall);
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
    if (fa_checkpoint_save(&run->slot->state, &run->combiner.aggregate, mark, &err)) {
        run->checkpointed = *mark;
        fa_journal_discard(&run->journal, mark->round, mark->segment);
    } else {
        fa_log_limited(FA_LOG_WARNING, "cannot save a checkpoint, so the journal grows: %s", err.message);
    }
}

static void publish(fa_run *run, bool is_last_chance)
{
    fa_error err;
    if (run->topology->take_round(run, &err)) {
        run->fold_worker.retry_at = 0;
    } else if (!is_last_chance) {
        run->fold_worker.retry_at = fa_now() + RETRY_INTERVAL;
        fa_fold_worker_close_round(&run->fold_worker);
    } else if (run->host->stopping) { /* a daemon that only lets go of its run, as for `run stop`, goes on */
        fa_host_fail(run->host, &err);
    }
}

static void apply_command(fa_run *run)
{
    fa_fold_worker *fold_worker = &run->fold_worker;
    fold_worker->commands_wait = !fa_admin_can_begin(run);
    if (!fold_worker->commands_wait) {
        fa_admin_apply(run, fa_queue_take(&fold_worker->commands));
    }
}

bool fa_fold_worker_step(fa_run *run)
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
        fa_publisher_refuse(run, &(fa_error){FA_STORAGE_FAILED, "the server has failed, and is stopping"});
    } else if (next.kind == APPLY_COMMAND) {
        apply_command(run);
    }
    return next.kind != WAIT && next.kind != STOP;
}

void *fa_fold_worker_main(void *context)
{
    while (await_duty(context)) {
        fa_fold_worker_step(context);
    }
    return NULL;
}
