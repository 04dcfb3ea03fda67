/* A slow link for each connection: a child process that relays loopback TCP at a fixed rate. It passes on
 * THROTTLE_BURST bytes at a time, at even intervals, as a network card hands over a few packets at a time. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/types.h>

#include "fedagg/error.h"

enum {
    THROTTLE_BURST = 16 << 10
};

typedef struct {
    pid_t pid;                  /* for child_stop; 0 if there is no limit */
    struct sockaddr_in address; /* that clients connect to */
} throttle;

/* The rate holds for each connection, in each direction. A rate of 0 gives the target's own address. */
bool throttle_start(throttle *self, struct sockaddr_in target, uint64_t megabits_per_second, fa_error *err);
