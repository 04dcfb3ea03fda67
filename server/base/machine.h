/* How much of the machine this process may use. In a container that is less than it can see. Any thread may
 * call these. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t cpus;         /* a fractional quota is rounded up; UINT64_MAX if there is none */
    uint64_t memory_bytes; /* UINT64_MAX if there is no limit */
} fa_limits;

/* The tightest limits of this process's control groups, version 1 or 2, and of their ancestors. `root` is
 * where to look for /proc and /sys. */
fa_limits fa_cgroup_limits(const char *root);

/* The soft limit on a resource such as RLIMIT_AS, or UINT64_MAX if there is none. */
uint64_t fa_process_limit(int resource);

/* The lesser of the control groups' limit on memory and 7/8 of the machine's memory. */
uint64_t fa_usable_memory(void);

/* Returns the control groups' limits, with `cpus` also limited to the CPUs that the process may run on, and
 * `memory_bytes` to `ulimit -v` and `ulimit -d`. */
fa_limits fa_machine_limits(void);
