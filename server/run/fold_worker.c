/* The fold worker. A larger batch means fewer passes over the sums, so it waits for one. It stops waiting
 * when the batch is full, the memory budget has no room for another such update, the round closes, or LINGER
 * ends. */
#include <errno.h>

#include "core/checked.h"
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
} task_kind;

typedef struct {
    task_kind kind;
    fa_staged_update *batch[FA_MAX_BATCH];
    size_t count;
    fa_mark mark;
    bool is_last_attempt;
} task;

/* ---- From other threads */

static void leave_and_wake(fa_fold_worker *self)
{
    self->worker.woken = true;
    fa_monitor_leave_changed(&self->worker.monitor);
}

void fa_fold_worker_submit(fa_fold_worker *self, fa_staged_update *update)
{
    fa_monitor_enter(&self->worker.monitor);
    fa_queue_push_locked(&self->stored, update);
    self->memory += update->stage.room.capacity;
    if (self->stored.length == 1) {
        self->since = fa_now();
    }
    /* A small update that neither starts nor fills a batch changes nothing that the thread waits for. */
    if (self->stored.length == 1 || self->stored.length == FA_MAX_BATCH ||
        update->stage.size > FA_SMALLEST_RING) {
        leave_and_wake(self);
    } else {
        fa_monitor_leave(&self->worker.monitor);
    }
}

void fa_run_want_memory(fa_run *run)
{
    fa_monitor_enter(&run->fold_worker.worker.monitor);
    run->fold_worker.hurried = true;
    leave_and_wake(&run->fold_worker);
}

void fa_fold_worker_close_round(fa_fold_worker *self)
{
    fa_monitor_enter(&self->worker.monitor);
    self->closing = true;
    leave_and_wake(self);
}

bool fa_fold_worker_has_mark(fa_fold_worker *self)
{
    fa_monitor_enter(&self->worker.monitor);
    bool has_mark = self->has_mark;
    fa_monitor_leave(&self->worker.monitor);
    return has_mark;
}

void fa_fold_worker_mark(fa_fold_worker *self, const fa_mark *mark)
{
    fa_monitor_enter(&self->worker.monitor);
    self->mark = *mark;
    self->has_mark = true;
    leave_and_wake(self);
}

/* ---- Handing a closed round to another thread */

void fa_run_hand_over(fa_run *run, fa_worker *worker)
{
    fa_fold_worker *self = &run->fold_worker;
    fa_monitor_enter(&self->worker.monitor);
    self->is_handed_over = true;
    fa_worker_wake(worker);
    while (self->is_handed_over && !self->worker.stopping) {
        fa_monitor_wait(&self->worker.monitor);
    }
    fa_monitor_leave(&self->worker.monitor);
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

static uint64_t batch_deadline(const fa_fold_worker *self)
{
    return self->since + (self->hurried ? HURRIED_LINGER : LINGER);
}

static bool is_batch_due(const fa_run *run)
{
    const fa_fold_worker *self = &run->fold_worker;
    return self->stored.length >= FA_MAX_BATCH || self->closing || self->has_mark || self->worker.stopping ||
           self->memory + self->memory / self->stored.length > fa_budget_whole_limit(run->slot->budget) ||
           fa_now() >= batch_deadline(self);
}

static task_kind choose(fa_run *run)
{
    fa_fold_worker *self = &run->fold_worker;
    if (self->closing || self->mark.round != run->newest->number + 1) {
        self->has_mark = false; /* the version itself covers it */
    }
    if (self->commands.length > 0 && !self->commands_wait) {
        return APPLY_COMMAND;
    }
    if (self->has_mark && self->position == self->mark.position) {
        return CHECKPOINT;
    }
    if (self->stored.length > 0) {
        self->wake_at = batch_deadline(self);
        return is_batch_due(run) ? FOLD : WAIT;
    }
    self->wake_at = self->closing ? self->retry_at : FA_NO_DEADLINE;
    return self->closing && (self->worker.stopping || fa_now() >= self->retry_at) ? PUBLISH : WAIT;
}

static void take_batch(fa_fold_worker *self, task *next)
{
    while (self->stored.length > 0 && next->count < FA_MAX_BATCH &&
           !(self->has_mark && self->position == self->mark.position)) {
        fa_staged_update *update = next->batch[next->count++] = fa_queue_take_locked(&self->stored);
        self->memory -= update->stage.room.capacity;
        self->position++;
    }
    self->hurried = self->hurried && self->stored.length > 0;
}

static task take_task(fa_run *run)
{
    fa_fold_worker *self = &run->fold_worker;
    fa_monitor_enter(&self->worker.monitor);
    task next = {.kind = choose(run)};
    if (next.kind == FOLD) {
        take_batch(self, &next);
    } else if (next.kind == CHECKPOINT) {
        next.mark = self->mark;
        self->has_mark = false;
    } else if (next.kind == PUBLISH) {
        next.is_last_attempt = self->worker.stopping;
        self->closing = self->commands_wait = false;
        self->position = 0;
    }
    fa_monitor_leave(&self->worker.monitor);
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

static void fold(fa_run *run, const task *next)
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

static void publish(fa_run *run, bool is_last_attempt)
{
    fa_error err;
    if (run->topology->take_round(run, &err)) {
        run->fold_worker.retry_at = 0;
    } else if (!is_last_attempt) {
        run->fold_worker.retry_at = fa_now() + RETRY_INTERVAL;
        fa_fold_worker_close_round(&run->fold_worker);
    } else if (run->host->stopping) { /* a daemon that only lets go of its run, as for `run stop`, goes on */
        fa_host_fail(run->host, &err);
    }
}

static void apply_command(fa_run *run)
{
    fa_fold_worker *self = &run->fold_worker;
    self->commands_wait = !fa_admin_can_begin(run);
    if (!self->commands_wait) {
        fa_admin_apply(run, fa_queue_take(&self->commands));
    }
}

bool fa_fold_worker_step(fa_run *run)
{
    task next = take_task(run);
    bool is_healthy = !run->host->failed;
    if (next.kind == FOLD) {
        fold(run, &next);
    } else if (next.kind == CHECKPOINT && is_healthy) {
        next.mark.clipped = run->combiner.clipped;
        checkpoint(run, &next.mark);
    } else if (next.kind == PUBLISH && is_healthy) {
        publish(run, next.is_last_attempt);
    } else if (next.kind == PUBLISH) {
        fa_publisher_refuse(run, &(fa_error){FA_STORAGE_FAILED, "the server has failed, and is stopping"});
    } else if (next.kind == APPLY_COMMAND) {
        apply_command(run);
    }
    return next.kind != WAIT;
}

static uint64_t work(void *context)
{
    fa_run *run = context;
    fa_fold_worker *self = &run->fold_worker;
    while (fa_fold_worker_step(run)) {
        self->rest_at = fa_now() + FA_REST_AFTER;
    }
    if (fa_now() >= self->rest_at) {
        fa_run_rest(run);
        self->rest_at = fa_now() + FA_REST_AFTER;
    }
    return fa_min(self->wake_at, self->rest_at);
}

bool fa_fold_worker_start(fa_run *run, fa_error *err)
{
    run->fold_worker.rest_at = fa_now() + FA_REST_AFTER;
    return fa_worker_start(&run->fold_worker.worker, "fedagg-fold", work, run, err);
}
