#include "server/base/disk_workers.h"

#include <stdlib.h>

#include "server/base/queue.h"

struct fa_disk_workers {
    fa_worker pool; /* its own thread is not started: all of `threads` take from the one queue */
    fa_queue jobs;
    fa_thread threads[FA_DISK_WORKERS];
};

void fa_job_answer(fa_job *job, const fa_error *why_not)
{
    job->ok = !why_not;
    if (why_not) {
        *job->err = *why_not;
    }
    event_active(job->done, 0, 0);
}

static void *work(void *jobs)
{
    for (fa_job *job; (job = fa_queue_wait_for_item(jobs));) {
        job->ok = job->run(job->context, job->err);
        event_active(job->done, 0, 0);
    }
    return NULL;
}

fa_disk_workers *fa_disk_workers_create(fa_error *err)
{
    fa_disk_workers *workers = calloc(1, sizeof *workers);
    if (!workers) {
        fa_fail_memory(err);
        return NULL;
    }
    fa_worker_init(&workers->pool);
    workers->jobs = FA_QUEUE_OF(fa_job, &workers->pool);
    for (size_t i = 0; i < FA_DISK_WORKERS; i++) {
        if (!fa_thread_start(&workers->threads[i], "fedagg-disk", work, &workers->jobs, err)) {
            fa_disk_workers_free(workers);
            return NULL;
        }
    }
    return workers;
}

void fa_disk_workers_free(fa_disk_workers *workers)
{
    if (!workers) {
        return;
    }
    fa_worker_stop(&workers->pool);
    for (size_t i = 0; i < FA_DISK_WORKERS; i++) {
        fa_thread_join(&workers->threads[i]);
    }
    free(workers);
}

void fa_disk_workers_submit(fa_disk_workers *workers, fa_job *job)
{
    fa_queue_push(&workers->jobs, job);
}
