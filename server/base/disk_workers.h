/* A few threads that wait for the disk, so that the event loops do not have to. Any thread may submit a job.
 * The job belongs to whoever submitted it, and its `done` event tells that event loop when it has ended. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "fedagg/error.h"

enum {
    FA_DISK_WORKERS = 4
};

/* Its owner keeps it alive, and leaves alone whatever `run` uses, until `done` fires. */
typedef struct fa_job {
    bool (*run)(void *context, fa_error *err);
    void *context;
    struct event *done;
    bool ok;
    fa_error *err;

    STAILQ_ENTRY(fa_job) link;
} fa_job;

/* Ends a job that some other thread has seen to. `why_not` is NULL for success. */
void fa_job_answer(fa_job *job, const fa_error *why_not);

typedef struct fa_disk_workers fa_disk_workers;

fa_disk_workers *fa_disk_workers_create(fa_error *err);
void fa_disk_workers_free(fa_disk_workers *workers); /* runs what is queued first; accepts NULL */
void fa_disk_workers_submit(fa_disk_workers *workers, fa_job *job);
