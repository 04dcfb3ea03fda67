/* A bystander: it asks for the status over and over, on one connection, to see how long a small request
 * takes. */
#pragma once

#include "daemon.h"

typedef struct {
    uint64_t p50, p99; /* nanoseconds */
} latency;

typedef struct probe probe;

probe *probe_start(const daemon_process *daemon, fa_error *err);
/* Frees it. Fails if a request did. */
bool probe_stop(probe *self, latency *seen, fa_error *err);
