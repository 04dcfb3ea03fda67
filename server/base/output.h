/* The daemon's standard output and standard error, written so that no thread waits for their reader.
 *
 * An ordinary file is written at once. A pipe, socket or terminal gets a queue and a thread of its own, and
 * lines that do not fit in the queue are dropped and counted. The main thread calls fa_output_open before it
 * starts other threads, and fa_output_close after it has joined them. In between, any thread may print. */
#pragma once

#include "fedagg/error.h"

/* From here on, the log goes this way too. Close it even if this fails. */
bool fa_output_open(fa_error *err);

/* Waits for the queues to empty, but for no more than two seconds. */
void fa_output_close(void);

/* Prints one line, which has no newline of its own. `fd` is STDOUT_FILENO or STDERR_FILENO. */
void fa_output_print(int fd, const char *line);
