#include "server/base/disk_workers.h"

#include <stdlib.h>

#include "server/base/thread.h"

struct fa_workers {
    fa_monitor monitor;
    STAILQ_HEAD(, fa_job) queue;
    bool stopping;
    fa_thread threads[FA_WORKERS];
};

void fa_job_answer(fa_job *job, const fa_error *why_not)
{
    job->ok = !why_not;
    if (why_not) {
        *job->err = *why_not;
    }
    event_active(job->done, 0, 0);
}

static fa_job *take(fa_workers *workers)
{
    fa_monitor_enter(&workers->monitor);
    while (STAILQ_EMPTY(&workers->queue) && !workers->stopping) {
        fa_monitor_wait(&workers->monitor);
    }
    fa_job *job = STAILQ_FIRST(&workers->queue);
    if (job) {
        STAILQ_REMOVE_HEAD(&workers->queue, link);
    }
    fa_monitor_leave(&workers->monitor);
    return job;
}

static void *work(void *argument)
{
    for (fa_job *job; (job = take(argument));) {
        job->ok = job->run(job->context, job->err);
        event_active(job->done, 0, 0);
    }
    return NULL;
}

fa_workers *fa_workers_create(fa_error *err)
{
    fa_workers *workers = calloc(1, sizeof *workers);
    if (!workers) {
        fa_fail_memory(err);
        return NULL;
    }
    fa_monitor_init(&workers->monitor);
    STAILQ_INIT(&workers->queue);
    for (size_t i = 0; i < FA_WORKERS; i++) {
        if (!fa_thread_start(&workers->threads[i], "fedagg-disk", work, workers, err)) {
            fa_workers_free(workers);
            return NULL;
        }
    }
    return workers;
}

void fa_workers_free(fa_workers *workers)
{
    if (!workers) {
        return;
    }
    fa_monitor_enter(&workers->monitor);
    workers->stopping = true;
    fa_monitor_leave_changed(&workers->monitor);
    for (size_t i = 0; i < FA_WORKERS; i++) {
        fa_thread_join(&workers->threads[i]);
    }
    free(workers);
}

void fa_workers_submit(fa_workers *workers, fa_job *job)
{
    fa_monitor_enter(&workers->monitor);
    STAILQ_INSERT_TAIL(&workers->queue, job, link);
    fa_monitor_leave_changed(&workers->monitor);
}
