#include "server/base/queue.h"

#include <string.h>

#include "core/clock.h"

/* ---- Workers */

void fa_worker_init(fa_worker *worker)
{
    *worker = (fa_worker){0};
    fa_monitor_init(&worker->monitor);
}

static void *take_steps(void *argument)
{
    fa_worker *worker = argument;
    uint64_t deadline = 0;
    for (bool going_on = true; going_on;) {
        going_on = fa_worker_wait(worker, deadline);
        deadline = worker->step(worker->context);
    }
    return NULL;
}

bool fa_worker_start(fa_worker *worker, const char *name, fa_worker_step *step, void *context, fa_error *err)
{
    worker->step = step;
    worker->context = context;
    return fa_thread_start(&worker->thread, name, take_steps, worker, err);
}

void fa_worker_wake(fa_worker *worker)
{
    if (worker) {
        fa_monitor_set(&worker->monitor, &worker->woken);
    }
}

bool fa_worker_wait(fa_worker *worker, uint64_t deadline)
{
    fa_monitor_enter(&worker->monitor);
    while (!worker->woken && !worker->stopping && fa_now() < deadline) {
        if (deadline == FA_NO_DEADLINE) {
            fa_monitor_wait(&worker->monitor);
        } else {
            fa_monitor_wait_until(&worker->monitor, deadline);
        }
    }
    worker->woken = false;
    bool going_on = !worker->stopping;
    fa_monitor_leave(&worker->monitor);
    return going_on;
}

void fa_worker_stop(fa_worker *worker)
{
    fa_monitor_set(&worker->monitor, &worker->stopping);
    fa_thread_join(&worker->thread);
}

/* ---- Queues. A link is copied as bytes, because its type is a pointer to the item's own type. */

static void set_next(const fa_queue *queue, void *item, void *next)
{
    memcpy((char *)item + queue->link_offset, &next, sizeof next);
}

void fa_queue_push_locked(fa_queue *queue, void *item)
{
    set_next(queue, item, NULL);
    if (queue->length++ == 0) {
        queue->first = item;
    } else {
        set_next(queue, queue->last, item);
    }
    queue->last = item;
}

void *fa_queue_take_locked(fa_queue *queue)
{
    char *item = queue->first;
    if (item) {
        memcpy(&queue->first, item + queue->link_offset, sizeof queue->first);
        queue->length--;
    }
    return item;
}

bool fa_queue_push(fa_queue *queue, void *item)
{
    fa_worker *worker = queue->worker;
    fa_monitor_enter(&worker->monitor);
    if (queue->is_closed) {
        fa_monitor_leave(&worker->monitor);
        return false;
    }
    fa_queue_push_locked(queue, item);
    worker->woken = true;
    fa_monitor_leave_changed(&worker->monitor);
    return true;
}

void fa_queue_set_closed(fa_queue *queue, bool is_closed)
{
    fa_monitor_enter(&queue->worker->monitor);
    queue->is_closed = is_closed;
    fa_monitor_leave(&queue->worker->monitor);
}

void *fa_queue_take(fa_queue *queue)
{
    fa_monitor_enter(&queue->worker->monitor);
    void *item = fa_queue_take_locked(queue);
    fa_monitor_leave(&queue->worker->monitor);
    return item;
}

void *fa_queue_wait_for_item(fa_queue *queue)
{
    fa_worker *worker = queue->worker;
    fa_monitor_enter(&worker->monitor);
    while (!queue->first && !worker->stopping) {
        fa_monitor_wait(&worker->monitor);
    }
    void *item = fa_queue_take_locked(queue);
    fa_monitor_leave(&worker->monitor);
    return item;
}

void *fa_queue_take_all(fa_queue *queue)
{
    fa_monitor_enter(&queue->worker->monitor);
    void *first = queue->first;
    queue->first = NULL;
    queue->length = 0;
    fa_monitor_leave(&queue->worker->monitor);
    return first;
}
