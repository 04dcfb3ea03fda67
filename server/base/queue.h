/* Hands work from one thread to another. A worker is a thread that sleeps until it is woken, and it has any
 * number of queues, which all use its monitor. Any thread may call any function here, unless its comment says
 * otherwise. Nothing is allocated: whoever pushes an item keeps it alive until the worker has answered it.
 *
 * Only fa_worker_wait and fa_queue_wait_for_item block, so a simulation can call a worker's step itself. */
#pragma once

#include <stddef.h>
#include <sys/queue.h>

#include "server/base/thread.h"

#define FA_NO_DEADLINE UINT64_MAX

/* Does all the work that is waiting. Returns when to be called again at the latest, on fa_now's clock. */
typedef uint64_t fa_worker_step(void *context);

typedef struct fa_worker {
    fa_monitor monitor; /* guards the two flags and the worker's queues; the owner may add its own fields */
    bool woken, stopping;
    fa_thread thread;
    fa_worker_step *step;
    void *context;
} fa_worker;

void fa_worker_init(fa_worker *worker);
/* Starts a thread that calls `step` at once, then after each wake-up or deadline, and a last time when it is
 * stopped. A worker that needs another loop starts `thread` itself, and calls fa_worker_wait. */
bool fa_worker_start(fa_worker *worker, const char *name, fa_worker_step *step, void *context, fa_error *err);
/* Wakes the worker without an item, so that it looks at whatever may have changed. Accepts NULL. */
void fa_worker_wake(fa_worker *worker);
/* Only the worker calls this. It returns once there has been a push or a wake-up since the last call, or at
 * the deadline. Items that were left in a queue do not wake it again. Returns false if it must stop. */
bool fa_worker_wait(fa_worker *worker, uint64_t deadline);
/* Tells the worker to stop, and joins its thread if that was started. */
void fa_worker_stop(fa_worker *worker);

/* A first-in, first-out queue of items that have a member `STAILQ_ENTRY(...) link`. */
typedef struct {
    fa_worker *worker;
    size_t link_offset;
    void *first, *last;
    size_t length;
    bool is_closed;
} fa_queue;

/* For example: `self->jobs = FA_QUEUE_OF(fa_job, &self->worker);` */
#define FA_QUEUE_OF(type, owner) ((fa_queue){.worker = (owner), .link_offset = offsetof(type, link)})

/* Adds an item and wakes the worker. Returns false, and adds nothing, while the queue is closed. */
bool fa_queue_push(fa_queue *queue, void *item);
/* A closed queue refuses new items. Those that it has can still be taken. */
void fa_queue_set_closed(fa_queue *queue, bool is_closed);
/* Returns the oldest item, or NULL if there is none. */
void *fa_queue_take(fa_queue *queue);
/* Waits for an item. Returns NULL once the worker is stopping and the queue is empty. Several threads may
 * share one queue in this way. */
void *fa_queue_wait_for_item(fa_queue *queue);
/* Empties the queue, and returns its oldest item or NULL. The others follow through `link`. */
void *fa_queue_take_all(fa_queue *queue);

/* Moves every item to the end of a STAILQ list. */
#define FA_QUEUE_MOVE_ALL(queue, list)                                                                       \
    for (__typeof__(STAILQ_FIRST(list)) item_ = fa_queue_take_all(queue), next_; item_; item_ = next_) {     \
        next_ = STAILQ_NEXT(item_, link);                                                                    \
        STAILQ_INSERT_TAIL(list, item_, link);                                                               \
    }

/* These two are for a caller that has entered the worker's monitor, for example to read `first` or `length`
 * before it decides. They wake nobody, and do not look at `is_closed`. */
void fa_queue_push_locked(fa_queue *queue, void *item);
void *fa_queue_take_locked(fa_queue *queue);
