/* The options that make a daemon a replica of a cluster. They borrow their texts, and do not change once the
 * daemon has started, so any thread may read them. Durations are in nanoseconds. */
#pragma once

#include "server/base/options/values.h"

struct fa_run_options;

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

/* Checks these options against each other. */
bool fa_cluster_check_options(const fa_cluster_options *cluster, fa_error *err);

/* Refuses the options of a run that a cluster cannot support. */
bool fa_cluster_check_conflicts(const struct fa_run_options *config, fa_error *err);
