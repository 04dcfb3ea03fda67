/* The limits to compare with: TCP, memory and the disk, with no protocol and no work. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/types.h>

#include "bare_tls.h"
#include "throttle.h"

enum {
    BARE_BATCH = 256 << 10
};

/* A child process that serves on loopback from one thread. The caller fills in the first three fields. */
typedef struct {
    const bare_tls *tls;          /* or NULL */
    uint64_t megabits_per_second; /* of each connection; 0 for no limit */
    bool batches_reads;           /* a sink sleeps until BARE_BATCH bytes have come (SO_RCVLOWAT) */
    pid_t pid;
    throttle link;
} bare_peer;

void bare_stop(const bare_peer *peer); /* accepts one that never started */

/* A sink reads each connection to its end, and drops the bytes. */
bool bare_start_sink(bare_peer *peer, fa_error *err);
/* A source gives each connection these bytes, by sendfile, as the daemon does. */
bool bare_start_source(bare_peer *peer, const void *data, uint64_t size, fa_error *err);

/* Each on a connection of its own, and safe on any thread. Returns once the sink has read everything. */
bool bare_send(const bare_peer *sink, const void *data, uint64_t size, fa_error *err);
/* Into `memory`, or if that is NULL into fresh memory, as a pull does. */
bool bare_receive(const bare_peer *source, void *memory, uint64_t size, fa_error *err);

/* The nanoseconds that one memcpy of these bytes takes, into memory that has been written before. */
bool bare_copy(const void *data, uint64_t size, uint64_t *time, fa_error *err);

/* Writes a new file, and syncs it. */
bool bare_write(const char *path, const void *data, uint64_t size, fa_error *err);
