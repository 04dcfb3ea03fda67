/* The fold worker. A larger batch means fewer passes over the sums, so it waits for one. It stops waiting
 * when the batch is full, the memory budget has no room for another such update, the round closes, or LINGER
 * ends. The batch that ends a round is left to the closing pass, if that can fold it. */
#include "core/checked.h"
#include "core/clock.h"
#include "core/pager.h"
#include "server/aggregate/fold/scatter.h"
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
    fa_mark mark;
    bool is_last_attempt;
} task;

/* ---- The size of a batch */

static bool counts_as_sparse(const fa_staged_update *update)
{
    return !update->stage.room.is_ring && fa_scatter_sweeps(update);
}

static size_t batch_limit(const fa_fold_worker *self)
{
    return 2 * self->sparse > self->stored.length ? FA_MAX_SWEEP : FA_MAX_BATCH;
}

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
    self->filed += update->stage.room.is_ring;
    self->sparse += counts_as_sparse(update);
    if (self->stored.length == 1) {
        self->since = fa_now();
    }
    /* A small update that neither starts nor fills a batch changes nothing that the thread waits for. */
    if (self->stored.length == 1 || self->stored.length >= batch_limit(self) ||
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

/* An early fold is meant to free memory cheaply. It frees none if the updates are only in files, and it is
 * not cheap if the sums are paged. */
static uint64_t batch_deadline(const fa_run *run)
{
    const fa_fold_worker *self = &run->fold_worker;
    if (self->hurried) {
        return self->since + HURRIED_LINGER;
    }
    bool gains_nothing =
        self->filed == self->stored.length || fa_pager_is_paged(run->combiner.aggregate.sums);
    return gains_nothing ? FA_NO_DEADLINE : self->since + LINGER;
}

static bool is_batch_due(const fa_run *run)
{
    const fa_fold_worker *self = &run->fold_worker;
    return self->stored.length >= batch_limit(self) || self->closing || self->has_mark ||
           self->worker.stopping ||
           self->memory + self->memory / self->stored.length > fa_budget_whole_limit(run->slot->budget) ||
           fa_now() >= batch_deadline(run);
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
        self->wake_at = batch_deadline(run);
        return is_batch_due(run) ? FOLD : WAIT;
    }
    self->wake_at = self->closing ? self->retry_at : FA_NO_DEADLINE;
    return self->closing && (self->worker.stopping || fa_now() >= self->retry_at) ? PUBLISH : WAIT;
}

static void take_batch(fa_fold_worker *self)
{
    fa_batch *batch = &self->batch;
    size_t limit = batch_limit(self);
    while (self->stored.length > 0 && batch->count < limit &&
           !(self->has_mark && self->position == self->mark.position)) {
        fa_staged_update *update = batch->updates[batch->count++] = fa_queue_take_locked(&self->stored);
        self->memory -= update->stage.room.capacity;
        self->filed -= update->stage.room.is_ring;
        self->sparse -= counts_as_sparse(update);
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
        take_batch(self);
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

/* The update that fills a round is submitted under the run's lock, just before the round closes. So this
 * takes that lock: the worker's own `closing` may not have been set yet. */
static bool is_last_batch(fa_run *run)
{
    fa_fold_worker *self = &run->fold_worker;
    pthread_mutex_lock(&run->lock);
    fa_monitor_enter(&self->worker.monitor);
    bool is_last = self->closing && self->stored.length == 0 && !run->publisher.supplied.produce;
    fa_monitor_leave(&self->worker.monitor);
    pthread_mutex_unlock(&run->lock);
    return is_last;
}

static void fold(fa_run *run)
{
    fa_batch *batch = &run->fold_worker.batch;
    if (!run->topology->sends_sums && is_last_batch(run) &&
        fa_combiner_can_defer(&run->combiner, batch->updates, batch->count)) {
        fa_batch_defer(run, batch);
    } else {
        fa_batch_fold(run, batch);
        fa_batch_retire(run, batch, false);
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

static bool finish_collecting(fa_run *run, fa_error *err)
{
    bool ok = !run->collection->finish || run->collection->finish(run, err);
    if (!ok && !run->host->failed) {
        fa_log_limited(FA_LOG_ERROR, "the server cannot finish its round, and keeps trying: %s",
                       err->message);
    }
    return ok;
}

static void publish(fa_run *run, bool is_last_attempt)
{
    fa_fold_worker *self = &run->fold_worker;
    fa_error err;
    bool ok = finish_collecting(run, &err) && run->topology->take_round(run, &err);
    /* Removing large files is slow, so it comes after the clients have been told. */
    if (!self->batch.is_deferred || is_last_attempt) {
        fa_batch_retire(run, &self->batch, ok);
    }
    if (ok) {
        self->retry_at = 0;
    } else if (!is_last_attempt) {
        self->retry_at = fa_now() + RETRY_INTERVAL;
        fa_fold_worker_close_round(self);
    } else if (run->host->stopping) { /* a daemon that only lets go of its run, as for `run stop`, goes on */
        fa_host_fail(run->host, &err);
    }
}

/* Once one more batch would fill the round, the worker uses its wait to prepare the version's file. */
static void prepare_to_publish(fa_run *run)
{
    fa_fold_worker *self = &run->fold_worker;
    if (run->topology->sends_sums || self->prepared_round > run->newest->number) {
        return;
    }
    pthread_mutex_lock(&run->lock);
    uint64_t accepted = run->round.tally.accepted;
    bool is_near = run->round.state != FA_ROUND_PUBLISHING && accepted > 0 &&
                   accepted + FA_MAX_BATCH >= run->round.rules.clients_per_round;
    pthread_mutex_unlock(&run->lock);
    if (is_near) {
        self->prepared_round = run->newest->number + 1;
        fa_publisher_prepare_file(run);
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
        fold(run);
    } else if (next.kind == CHECKPOINT && is_healthy) {
        next.mark.clipped = run->combiner.clipped;
        checkpoint(run, &next.mark);
    } else if (next.kind == PUBLISH && is_healthy) {
        publish(run, next.is_last_attempt);
    } else if (next.kind == PUBLISH) {
        fa_batch_retire(run, &run->fold_worker.batch, false);
        fa_publisher_refuse(run, &(fa_error){FA_STORAGE_FAILED, "the server has failed, and is stopping"});
    } else if (next.kind == APPLY_COMMAND) {
        apply_command(run);
    } else if (next.kind == WAIT && is_healthy) {
        prepare_to_publish(run);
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
