#include "crowd.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "settings.h"

typedef struct {
    crowd_job job;
    void *context;
    uint64_t clients;
    atomic_uint_fast64_t next, next_thread;
    atomic_bool failed;
    fa_error *first_error;
} crowd;

static void record_failure(crowd *self, const fa_error *err)
{
    if (!atomic_exchange(&self->failed, true)) {
        *self->first_error = *err;
    }
}

static void *work(void *context)
{
    crowd *self = context;
    uint64_t thread = self->next_thread++;
    for (uint64_t client; !self->failed && (client = self->next++) < self->clients;) {
        fa_error err;
        if (!self->job(self->context, client, thread, &err)) {
            record_failure(self, &err);
        }
    }
    return NULL;
}

bool crowd_run(crowd_job job, void *context, uint64_t clients, uint64_t threads, fa_error *err)
{
    crowd self = {.job = job, .context = context, .clients = clients, .first_error = err};
    pthread_t workers[MAX_CONCURRENCY];
    uint64_t started = 0;
    for (; started < threads; started++) {
        errno = pthread_create(&workers[started], NULL, work, &self);
        if (errno != 0) {
            fa_error cause;
            fa_error_set_errno(&cause, "cannot start a thread");
            record_failure(&self, &cause);
            break;
        }
    }
    while (started > 0) {
        pthread_join(workers[--started], NULL);
    }
    return !self.failed;
}
