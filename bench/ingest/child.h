/* Child processes, which never outlive the benchmark. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/types.h>

#include "fedagg/error.h"

/* As fork, for a process with one thread. */
pid_t child_fork(fa_error *err);
/* The same, for a server. The child gets a `listener` on loopback that does not block, at `address`. */
pid_t child_fork_listening(int *listener, struct sockaddr_in *address, fa_error *err);
/* Sends SIGTERM and waits. Gives the status as waitpid does. Accepts 0 and -1, for a child that never was. */
int child_stop(pid_t child);

/* User and system time of all its threads, in nanoseconds. */
bool child_cpu_time(pid_t child, uint64_t *time, fa_error *err);
bool child_peak_memory(pid_t child, uint64_t *bytes, fa_error *err);
