/* The options that make a daemon a replica of a cluster. They borrow their texts, and do not change once the
 * daemon has started, so any thread may read them. Durations are in nanoseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* When a cluster's leader compacts etcd's history. */
typedef struct {
    bool is_off;
    uint64_t growth; /* of etcd's database; 0: by whether etcd is shared */
} fa_compaction;

typedef struct {
    const char *endpoints; /* of etcd; NULL for a daemon on its own */
    const char *name, *advertise;
    const char *etcd_ca, *etcd_cert, *etcd_key; /* paths, or NULL */
    const char *etcd_user, *etcd_password_file; /* both or neither */
    fa_compaction compaction;
    uint64_t lease, away_limit;
} fa_cluster_options;
