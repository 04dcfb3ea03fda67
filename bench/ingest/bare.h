/* The limits to compare with: TCP, memory and the disk, with no protocol and no work. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/types.h>

#include "bare_tls.h"

/* A child process that serves on loopback from one thread, and is stopped with child_stop. */
typedef struct {
    pid_t pid;
    struct sockaddr_in address;
    const bare_tls *tls; /* or NULL */
} bare_peer;

/* A sink reads each connection to its end, and drops the bytes. `tls` may be NULL. */
bool bare_start_sink(bare_peer *peer, const bare_tls *tls, fa_error *err);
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
