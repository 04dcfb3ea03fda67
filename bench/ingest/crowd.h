/* Many clients at once. */
#pragma once

#include <stdint.h>

#include "fedagg/error.h"

/* `thread` counts from 0, so that jobs can keep something for each. */
typedef bool (*crowd_job)(void *context, uint64_t client, uint64_t thread, fa_error *err);

/* Runs `job` for each client, on `threads` threads. After a failure no more are begun. */
bool crowd_run(crowd_job job, void *context, uint64_t clients, uint64_t threads, fa_error *err);
