#include "server/base/output.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/log.h"
#include "server/base/thread.h"

#define CLOSING_GRACE (2 * FA_SECOND)

enum {
    BATCH_BYTES = 512 << 10
};

/* Threads add their lines to one batch while the writer writes the other. */
typedef struct {
    int fd;
    fa_thread writer;
    fa_monitor monitor;
    size_t filling, size; /* which batch is being filled, and how far */
    uint64_t dropped;
    bool is_closing, is_closed;
    char batches[2][BATCH_BYTES];
} queue;

/* They are static because a writer that is blocked outlives fa_output_close. */
static queue output_queue, error_queue;
static queue *queue_of[STDERR_FILENO + 1]; /* NULL where lines are written at once */

/* A line is written on its own, so that a pipe does not mix it with those of other programs. */
static void write_lines(int fd, const char *text, size_t size)
{
    for (const char *end = text + size; text < end;) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        ssize_t written = write(fd, text, (size_t)(newline + 1 - text));
        if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){fd, POLLOUT}, 1, -1);
        } else if (written < 0 && errno != EINTR) {
            return;
        }
        text += written > 0 ? written : 0;
    }
}

static void *write_batches(void *context)
{
    queue *self = context;
    fa_monitor_enter(&self->monitor);
    while (self->size > 0 || !self->is_closing) {
        if (self->size == 0) {
            fa_monitor_wait(&self->monitor);
            continue;
        }
        const char *batch = self->batches[self->filling];
        size_t size = self->size;
        uint64_t dropped = self->dropped;
        self->filling ^= 1;
        self->size = self->dropped = 0;
        fa_monitor_leave(&self->monitor);
        if (dropped > 0) {
            fa_log(FA_LOG_WARNING, "%" PRIu64 " lines of the log were lost, because its reader fell behind",
                   dropped);
        }
        write_lines(self->fd, batch, size);
        fa_monitor_enter(&self->monitor);
    }
    self->is_closed = true;
    fa_monitor_leave_changed(&self->monitor);
    return NULL;
}

void fa_output_print(int fd, const char *line)
{
    queue *self = queue_of[fd];
    if (!self) {
        FILE *stream = fd == STDOUT_FILENO ? stdout : stderr;
        fprintf(stream, "%s\n", line);
        fflush(stream);
        return;
    }
    size_t length = strlen(line);
    fa_monitor_enter(&self->monitor);
    if (length < BATCH_BYTES - self->size) {
        char *end = mempcpy(self->batches[self->filling] + self->size, line, length);
        *end = '\n';
        self->size += length + 1;
    } else {
        self->dropped++;
    }
    fa_monitor_leave_changed(&self->monitor);
}

static void print_log_line(const char *line)
{
    fa_output_print(STDERR_FILENO, line);
}

static bool can_block(int fd, struct stat *status)
{
    return fstat(fd, status) == 0 && (S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode) || isatty(fd));
}

static bool start(queue *self, int fd, fa_error *err)
{
    self->fd = fd;
    fa_monitor_init(&self->monitor);
    queue_of[fd] = self;
    if (!fa_thread_start_without_signals(&self->writer, "fedagg-output", write_batches, self, err)) {
        queue_of[fd] = NULL;
    }
    return queue_of[fd] != NULL;
}

bool fa_output_open(fa_error *err)
{
    struct stat errors = {0};
    struct stat output;
    fa_log_set_writer(print_log_line);
    if (can_block(STDERR_FILENO, &errors) && !start(&error_queue, STDERR_FILENO, err)) {
        return false;
    }
    if (!can_block(STDOUT_FILENO, &output)) {
        return true;
    }
    if (queue_of[STDERR_FILENO] && output.st_dev == errors.st_dev && output.st_ino == errors.st_ino) {
        queue_of[STDOUT_FILENO] = &error_queue; /* one queue keeps their lines in order */
        return true;
    }
    return start(&output_queue, STDOUT_FILENO, err);
}

static void finish(queue *self, uint64_t deadline)
{
    if (!self->writer.started) {
        return;
    }
    fa_monitor_set(&self->monitor, &self->is_closing);
    fa_monitor_enter(&self->monitor);
    while (!self->is_closed && fa_now() < deadline) {
        fa_monitor_wait_until(&self->monitor, deadline);
    }
    bool is_closed = self->is_closed;
    fa_monitor_leave(&self->monitor);
    if (is_closed) {
        fa_thread_join(&self->writer);
    } else {
        pthread_detach(self->writer.id);
    }
}

void fa_output_close(void)
{
    uint64_t deadline = fa_now() + CLOSING_GRACE;
    finish(&error_queue, deadline);
    finish(&output_queue, deadline);
}
