/* Requests fall due on a fixed schedule. One that is held up also delays those that fell due meanwhile, and
 * each of them is counted: otherwise a long stall would be a single sample, and vanish from the percentiles.
 */
#include "probe.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/clock.h"

#define INTERVAL FA_MILLISECOND

enum {
    MAX_SAMPLES = 1 << 18
};

struct probe {
    fa_client *client;
    pthread_t thread;
    atomic_bool stopping;
    bool failed;
    fa_error error;
    size_t count;
    uint64_t samples[MAX_SAMPLES];
};

static void record(probe *self, uint64_t taken)
{
    for (uint64_t due = 0; due <= taken && self->count < MAX_SAMPLES; due += INTERVAL) {
        self->samples[self->count++] = taken - due;
    }
}

static void *ask(void *context)
{
    probe *self = context;
    do {
        uint64_t start = fa_now();
        self->failed = !fa_client_status(self->client, &self->error);
        uint64_t taken = fa_now() - start;
        record(self, taken);
        struct timespec rest = fa_timespec(INTERVAL - taken % INTERVAL);
        nanosleep(&rest, NULL);
    } while (!self->failed && !self->stopping);
    return NULL;
}

static void free_probe(probe *self)
{
    fa_client_close(self->client);
    free(self);
}

probe *probe_start(const daemon_process *daemon, fa_error *err)
{
    probe *self = calloc(1, sizeof *self);
    if (!self) {
        fa_fail_memory(err);
        return NULL;
    }
    self->client = daemon_connect(daemon, 0, err);
    /* The first request makes the connection, and is not timed. */
    if (self->client && fa_client_status(self->client, err)) {
        errno = pthread_create(&self->thread, NULL, ask, self);
        if (errno == 0) {
            return self;
        }
        fa_error_set_errno(err, "cannot start a thread");
    }
    free_probe(self);
    return NULL;
}

static int compare_times(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

bool probe_stop(probe *self, latency *seen, fa_error *err)
{
    self->stopping = true;
    pthread_join(self->thread, NULL);
    qsort(self->samples, self->count, sizeof *self->samples, compare_times);
    *seen = (latency){self->samples[self->count / 2], self->samples[self->count * 99 / 100]};
    bool failed = self->failed;
    if (failed) {
        *err = self->error;
    }
    free_probe(self);
    return !failed;
}
